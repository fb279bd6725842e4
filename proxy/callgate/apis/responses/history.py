"""The items of a request's `input`: checked, and mended where a backend would refuse what a client echoes."""

from typing import Any, Literal

from callgate import jsontext
from callgate.apis.past import mend_arguments
from callgate.apis.responses.items import call_id_in, is_own_id
from callgate.apis.responses.toolset import Toolset
from callgate.apis.shapes import OBJECT, TEXT, Shape, described, either, many, record
from callgate.jsontext import JsonObject

_PARTS = many(record({"type": str}, {"text": str}))
_CONTENT = either(str, _PARTS)
_ROLE = Literal["user", "assistant", "system", "developer"]
_TOOL_CHANGES = many(record({}, {"definition": OBJECT})) | None


def _shapes(arguments: Any) -> dict[str | None, Shape]:
    call = {"call_id": TEXT, "name": TEXT}
    records = {
        "message": record({"role": _ROLE}, {"content": _CONTENT | None}),
        "function_call": record({**call, "arguments": arguments}),
        "function_call_output": record({"call_id": TEXT, "output": _CONTENT}),
        "custom_tool_call": record({**call, "input": str}),
        "custom_tool_call_output": record({"call_id": TEXT, "output": _CONTENT}),
        "reasoning": record({}, {"summary": _PARTS | None, "content": _PARTS | None}),
        "item_reference": record({"id": TEXT}),
        "additional_tools": record({"tools": list}),
        "tool_search_output": record({"tools": list}),
        "configuration_update": record(
            {}, {"tools": record({}, {"replace": _TOOL_CHANGES, "add": _TOOL_CHANGES}) | None}
        ),
        None: record({}, {"type": TEXT | None}),
    }
    return {item_type: Shape(shape, "invalid_input") for item_type, shape in records.items()}


_SHAPES = {False: _shapes(described(either(str, OBJECT), "JSON text")), True: _shapes(str)}

TOOL_BEARERS = frozenset({"additional_tools", "tool_search_output", "configuration_update"})

# What the SDKs' helpers add to a call, and send back with it.
_ECHOES = frozenset({"parsed_arguments", "async_"})


def type_of_input(item: JsonObject) -> str:
    return item.get("type") or ("item_reference" if "id" in item and "role" not in item else "message")


def check_items(items: list[Any], toolset: Toolset, *, strict: bool) -> bool:
    """Raises a `Refusal`. Gives `toolset` the tools that items bring in. True if an item was changed."""
    shapes, changed = _SHAPES[strict], False
    for index, item in enumerate(items):
        if type(item) is not dict or not isinstance(item.get("type"), str | None):
            shapes[None].check(item, f"input[{index}]")
        item_type = type_of_input(item)
        shape = shapes.get(item_type)
        if shape is not None and not shape.fits(item):
            shape.check(item, f"input[{index}]")
        if item_type == "function_call":
            changed |= _mend_call(item)
        elif item_type in TOOL_BEARERS and item.get("tools"):
            _add_tools(item["tools"], toolset, f"input[{index}].tools")
    return changed


def without_references(items: list[JsonObject], *, has_store: bool) -> list[JsonObject]:
    """Leave out the references that the backend can't follow. Gives `items` itself if there are none."""
    lost = {
        id(item): item["id"]
        for item in items
        if "id" in item
        and type_of_input(item) == "item_reference"
        and (not has_store or is_own_id(item["id"]))
    }
    if not lost:
        return items
    lost_calls = set(map(call_id_in, lost.values()))
    return [
        _as_message(item) if str(item.get("call_id")) in lost_calls and "output" in item else item
        for item in items
        if id(item) not in lost
    ]


def for_provider(items: list[JsonObject]) -> list[JsonObject]:
    """A provider looks every id up, and wants stored reasoning to be followed by the item that it led to."""
    kept: list[JsonObject] = []
    for item in items:
        if is_own_id(item.get("id")):
            while kept and _is_stored_reasoning(kept[-1]):
                kept.pop()
            if type_of_input(item) != "item_reference":
                item = {key: value for key, value in item.items() if key != "id"}
        if type_of_input(item) == "message" and isinstance(item.get("content"), list):
            for part in item["content"]:
                part.pop("parsed", None)  # The SDKs' helpers add it.
        kept.append(item)
    return kept


def text_in(content: object) -> str:
    """The text of a message's content, or of a tool's result."""
    if isinstance(content, str):
        return content
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content):
        return "\n".join(str(part["text"]) for part in content if "text" in part)
    return "" if content is None else jsontext.dumps(content).decode()


def _mend_call(item: JsonObject) -> bool:
    if has_echoes := not _ECHOES.isdisjoint(item):
        for key in _ECHOES:
            item.pop(key, None)
    return mend_arguments(item) or has_echoes


def _add_tools(tools: list[Any] | JsonObject, toolset: Toolset, param: str) -> None:
    if isinstance(tools, list):
        for index, entry in enumerate(tools):
            toolset.add_from_input(entry, tools, f"{param}[{index}]")
        return
    for key in ("replace", "add"):
        for index, change in enumerate(tools.get(key) or ()):
            if "definition" in change:
                toolset.add_from_input(change["definition"], tools[key], f"{param}.{key}[{index}].definition")


def _as_message(result: JsonObject) -> JsonObject:
    """A result with no call before it is refused, so the model reads it this way."""
    return {"role": "user", "content": f"The result of your last tool call:\n{text_in(result['output'])}"}


def _is_stored_reasoning(item: JsonObject) -> bool:
    if type_of_input(item) == "item_reference":
        return bool(item["id"].startswith("rs_"))
    return item.get("type") == "reasoning" and not (item.get("encrypted_content") or item.get("content"))
