"""A request in the only terms that llama-server and transformers know: messages and functions.

They skip any other sort of tool, and refuse any other sort of item. So a custom tool, a namespace's
member or a shell is offered as a function, and its call is released in the form that the client declared.
"""

from itertools import groupby

from callgate import jsontext
from callgate.apis.checks import Request, drop, ignore, invalid, not_applied, put
from callgate.apis.responses import forms
from callgate.apis.responses.history import TOOL_BEARERS, text_in, type_of_input
from callgate.apis.responses.items import PROGRESS
from callgate.apis.responses.toolset import Declared, Toolset
from callgate.apis.shapes import quoted
from callgate.calls import ToolChoice
from callgate.errors import Refusal
from callgate.jsontext import JsonObject

_FUNCTION_LIKE = ("function", "custom", "local_shell", "shell", "apply_patch", "tool_search")
_RESULTS = frozenset({*(f"{item_type}_output" for item_type in forms.FORMS), "tool_search_output"})
_LEFT_OUT = frozenset({*PROGRESS, *TOOL_BEARERS, "mcp_approval_request", "mcp_approval_response"})
_INSTRUCTING = ("system", "developer")


class Lowering:
    def __init__(self, request: Request, toolset: Toolset) -> None:
        self._request = request
        self._toolset = toolset
        self._function_names: dict[str, str] = {}  # By the names of the tools that they stand for.
        if not toolset.only_functions:
            self._lower_tools()

    def send_tools(self, choice: ToolChoice) -> None:
        """Neither backend keeps to a named choice or to `none`, so each gets only what may be called."""
        request = self._request
        entries = [
            _tidied(declared)
            for name, declared in self._toolset.declared.items()
            if declared.entry.get("type") == "function" and choice.permits(name)
        ]
        if not entries:
            drop(request, "tools")
            drop(request, "tool_choice")
            return
        request.original = request.original if entries == request.body.get("tools") else None
        request.body["tools"] = entries  # These very objects, which a restated schema is put into.
        if choice.mode != "auto" or "tool_choice" in request.body:
            put(request, "tool_choice", choice.mode)

    def send_format(self, text: JsonObject) -> None:
        """Neither reads `text`, but llama-server takes chat's `response_format` here too."""
        request, wanted = self._request, text.get("format") or {"type": "text"}
        if wanted["type"] != "text":
            if request.target.kind != "llama.cpp":
                raise not_applied("text", request.target)
            schema = wanted["schema"] if wanted["type"] == "json_schema" else {"type": "object"}
            put(request, "response_format", {"type": "json_schema", "json_schema": {"schema": schema}})
            if request.body.get("tool_choice") == "required":
                raise invalid("text", "rules out tool calls on llama.cpp. Send a format or `tools`, not both")
            if "tools" in request.body:  # The format wins there, and no call is made.
                request.ignored.append("tools")
        if text.get("verbosity"):
            self._ignore("text", "text.verbosity")

    def send_input(self, items: list[JsonObject]) -> None:
        request = self._request
        lowered = self.items(self._merge_instructions(items))
        # transformers takes a list that doesn't start with a role for the parts of one message.
        if request.target.kind == "transformers" and lowered and "role" not in lowered[0]:
            lowered.insert(0, {"role": "system", "content": ""})
        if not lowered:
            raise invalid(
                "input", f"has nothing that this {request.target.kind} backend can read. Send a message"
            )
        put(request, "input", lowered)

    def items(self, items: list[JsonObject]) -> list[JsonObject]:
        """An item that needs no change is given back as the same object."""
        lowered = [each for item in items if (each := self._item(item))]
        joined: list[JsonObject] = []
        # callgate's lines are messages of their own, and some chat templates insist that roles alternate.
        for is_assistants, run in groupby(lowered, key=_is_assistants):
            together = list(run)
            joined += _as_one(together) if is_assistants else together
        return joined

    def _lower_tools(self) -> None:
        toolset = self._toolset
        self._request.ignored += dict.fromkeys(provided.entry["type"] for provided in toolset.provided)
        for name, declared in toolset.declared.items():
            if declared.form is forms.FUNCTION and "namespace" not in declared.address:
                continue
            if declared.entry["type"] not in _FUNCTION_LIKE:
                self._ignore("tools", declared.entry["type"])
                continue
            flat = _flat(name)
            while flat in toolset.lowered or (flat != name and flat in toolset.declared):
                flat += "_"
            toolset.lowered[flat] = name
            self._function_names[name] = flat
            declared.entry = _as_function(declared, flat)

    def _merge_instructions(self, items: list[JsonObject]) -> list[JsonObject]:
        """Many chat templates take one system message, and only at the start. Codex sends several."""
        count = next((i for i, item in enumerate(items) if not _instructs(item)), len(items))
        leading = [item for item in items[:count] if "content" in item]
        instructions = self._request.body.get("instructions")
        if count == len(items) or not leading:
            return items
        if len(leading) == 1 and leading[0]["role"] == "system" and not instructions:
            return items
        texts = [instructions, *(text_in(item["content"]) for item in leading)]
        put(self._request, "instructions", "\n\n".join(filter(None, texts)))
        return items[count:]

    def _item(self, item: JsonObject) -> JsonObject | None:
        item_type = type_of_input(item)
        if item_type == "message":
            return self._message(item)
        if item_type == "function_call":
            return self._call(forms.FUNCTION, item) if item.get("namespace") else item
        if item_type in _RESULTS:
            return _result(item)
        if item_type == "reasoning":
            content = text_in(item.get("content"))
            parts = [{"type": "reasoning_text", "text": content}]
            return {**item, "summary": item.get("summary") or [], "content": parts} if content else None
        if item_type in _LEFT_OUT:
            if item_type not in TOOL_BEARERS:
                self._ignore("input", f"input.{item_type}")
            return None
        if item_type in forms.FORMS:
            return self._call(forms.FORMS[item_type], item)
        raise self._unreadable(f"an item of type {quoted(item_type)}")

    def _message(self, item: JsonObject) -> JsonObject:
        role, content = item["role"], item.get("content")
        if isinstance(content, list):
            for part in content:
                if (
                    part["type"] != ("output_text" if role == "assistant" else "input_text")
                    or "text" not in part
                ):
                    item = {**item, "content": [self._part(each) for each in content]}
                    break
        elif content is None:
            item = {**item, "content": ""}
        if role == "developer":
            return {**item, "role": "user"}
        return {**item, "type": "message"} if role == "assistant" and not item.get("type") else item

    def _part(self, part: JsonObject) -> JsonObject:
        if part["type"] == "input_image":
            return part
        text = part.get("refusal" if part["type"] == "refusal" else "text")
        if not isinstance(text, str):
            raise self._unreadable(f"a part of type {quoted(part['type'])} with no `text`")
        return {"type": "input_text", "text": text}

    def _call(self, form: forms.Form, item: JsonObject) -> JsonObject:
        name, arguments = forms.tool_name(form, item), form.read(item)
        if form is not forms.FUNCTION:
            arguments = jsontext.dumps(arguments if isinstance(arguments, dict) else {}).decode()
        return {
            "type": "function_call",
            "call_id": _call_id(item),
            "name": self._function_names.get(name) or _flat(name),
            "arguments": arguments,
        }

    def _ignore(self, field: str, name: str) -> None:
        if self._request.target.strict:
            ignore(self._request, field)
        if name not in self._request.ignored:
            self._request.ignored.append(name)

    def _unreadable(self, what: str) -> Refusal:
        kind = self._request.target.kind
        message = f"`input` has {what}, which this {kind} backend can't read. Leave it out."
        return Refusal("invalid_input", message, param="input")


def _flat(name: str) -> str:
    return name.replace("__.", "__").replace(".", "__")


def _as_function(declared: Declared, name: str) -> JsonObject:
    tool, description = declared.tool, declared.tool.description
    grammar = declared.entry.get("format") if declared.form is forms.CUSTOM else None
    if grammar and grammar.get("definition"):
        description += f"\n\n`input` follows this {grammar.get('syntax')} grammar:\n{grammar['definition']}"
    return {"type": "function", "name": name, "description": description.strip(), "parameters": tool.schema}


def _tidied(declared: Declared) -> JsonObject:
    """llama-server answers 500 to a null description, and chat templates expect parameters."""
    entry = declared.entry
    if not entry.get("parameters") or None in entry.values():
        entry = declared.entry = {key: value for key, value in entry.items() if value is not None}
        entry["parameters"] = entry.get("parameters") or {"type": "object", "properties": {}}
    return entry


def _is_assistants(item: JsonObject) -> bool:
    return item.get("role") == "assistant" and item["type"] == "message"


def _as_one(messages: list[JsonObject]) -> list[JsonObject]:
    if len(messages) == 1:
        return messages
    text = "".join(text_in(message.get("content")) for message in messages)
    return [{"type": "message", "role": "assistant", "content": text}]


def _instructs(item: JsonObject) -> bool:
    item_type = type_of_input(item)
    if item_type == "message":
        return item["role"] in _INSTRUCTING
    return item_type == "additional_tools" and "content" not in item


def _call_id(item: JsonObject) -> str:
    return str(item.get("call_id") or item.get("id"))


def _result(item: JsonObject) -> JsonObject:
    output = item.get("output")
    if item["type"] == "function_call_output":
        if isinstance(output, str) or all(_is_readable(part) for part in item["output"]):
            return item
    elif item["type"] == "tool_search_output":
        output = {"found": [tool.get("name") or tool["type"] for tool in item["tools"]]}
    text = text_in(output) or str(item.get("status") or "")
    return {"type": "function_call_output", "call_id": _call_id(item), "output": text}


def _is_readable(part: JsonObject) -> bool:
    return bool(part["type"] == "input_image" or (part["type"] == "input_text" and "text" in part))
