"""A chat's `tools` and `tool_choice`: read from the request, and restated so that the backend obeys them."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Literal

from callgate.apis.base import Target
from callgate.apis.checks import Request, drop, put
from callgate.apis.shapes import (
    OBJECT,
    OPENAI_NAME,
    TEXT,
    Shape,
    described,
    either,
    many,
    never,
    quoted,
    record,
    tagged,
)
from callgate.calls import Tool, ToolChoice
from callgate.errors import Refusal
from callgate.jsontext import JsonObject

_CLIENT_RUN = ("function", "custom")
_CUSTOM_SCHEMA = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_NO_PARAMETERS = {"type": "object", "properties": {}}
# Keys that clients put on a tool or on its function, and that a backend passes over.
_ADDED_BY_CLIENTS = dict.fromkeys(
    ("type", "cache_control", "defer_loading", "required", "response", "returns", "output_schema"), Any
)
_MISPLACED = dict.fromkeys(("name", "description", "parameters", "strict"), never("it goes in `function`"))
_CHOICES = {mode: ToolChoice(mode) for mode in ("auto", "none", "required")}


def read_tools(request: Request) -> tuple[dict[str, Tool], list[str]]:
    """The tools that the client runs, and the names of those that the provider does."""
    tools: dict[str, Tool] = {}
    provider_run = ["web_search"] if request.target.external and "web_search_options" in request.body else []
    if "tools" not in request.body:
        return tools, provider_run
    _tools_shape(request.target).check(request.body["tools"], "tools")
    for position, entry in enumerate(request.body["tools"]):
        sort = entry["type"]
        if sort not in _CLIENT_RUN:
            provider_run.append(sort)
            continue
        declared = entry[sort]
        name, schema = declared["name"], declared.get("parameters") if sort == "function" else _CUSTOM_SCHEMA
        if name in tools:
            param = f"tools[{position}].{sort}.name"
            raise Refusal("invalid_tools", f"{quoted(name)} is declared twice. Declare it once.", param=param)
        if schema is None or None in declared.values():
            _tidy(request, declared)
        tools[name] = Tool(name, schema or {}, declared.get("strict", False), declared.get("description", ""))
    return tools, provider_run


def read_choice(request: Request) -> ToolChoice:
    given = request.body.get("tool_choice", "auto")
    if isinstance(given, str) and given in _CHOICES:
        return _CHOICES[given]
    _choice_shape().check(given, "tool_choice")
    if given["type"] == "allowed_tools":
        allowed = given["allowed_tools"]
        return ToolChoice(allowed["mode"], frozenset(map(name_of, allowed["tools"])))
    return ToolChoice("required", frozenset([name_of(given)]))


def state_choice(request: Request, choice: ToolChoice) -> None:
    """Make the choice true on a backend that would ignore it, by showing it only the tools it may call."""
    body, kind = request.body, request.target.kind
    if "tools" not in body or (choice.mode == "none" and kind in ("llama.cpp", "transformers")):
        for name in ("tools", "tool_choice", "parallel_tool_calls"):
            drop(request, name)
    elif choice.names is not None and not _obeys(request.target, body.get("tool_choice")):
        put(request, "tools", [entry for entry in body["tools"] if name_of(entry) in choice.names])
        put(request, "tool_choice", choice.mode)


def name_of(entry: JsonObject) -> str:
    """The name in an entry of `tools`, or in a named choice."""
    sort: str = entry["type"]
    return entry[sort]["name"] if sort in _CLIENT_RUN else sort


def wire_tool(tool: Tool) -> JsonObject:
    function = {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.schema or _NO_PARAMETERS,
    }
    return {"type": "function", "function": function}


def _obeys(target: Target, given: object) -> bool:
    if not isinstance(given, dict):
        return False
    if given["type"] == "allowed_tools":  # Of the servers that are `generic`, only hosted ones know it.
        return target.external
    return target.kind in ("tgi", "generic")


def _tidy(request: Request, declared: JsonObject) -> None:
    """llama-server answers 500 to a null description, and TGI 422 to a function with no parameters."""
    for key in [key for key, value in declared.items() if value is None]:
        del declared[key]
        request.original = None
    if request.target.kind != "generic" and "parameters" not in declared:
        declared["parameters"] = _NO_PARAMETERS
        request.original = None


@cache
def _tools_shape(target: Target) -> Shape:
    closed = target.strict or not target.external  # A provider has keys of its own.
    name = {"name": OPENAI_NAME if target.strict else TEXT}
    added = {} if target.strict else _ADDED_BY_CLIENTS
    common = {"description": str | None, **added}
    optional = {**common, "parameters": OBJECT | None, "strict": bool | None}
    payloads = {"function": record(name, optional, closed=closed)}
    if target.kind == "generic":
        payloads["custom"] = record(name, {**common, "format": OBJECT | None}, closed=closed)
    # A tool of any other type is one that the provider runs itself.
    entry = _one_of(payloads, closed, added | _MISPLACED, others=target.external)
    # An agent with a few MCP servers passes OpenAI's limit, which no local backend has.
    return Shape(many(entry, most=128 if target.strict else None), "invalid_tools")


@cache
def _choice_shape() -> Shape:
    named = dict.fromkeys(_CLIENT_RUN, record({"name": TEXT}, closed=True))
    allowed = record({"mode": Literal["auto", "required"], "tools": many(_one_of(named, False), least=1)})
    modes = described(Literal["auto", "none", "required"], "`auto`, `none`, `required` or an object")
    return Shape(either(modes, _one_of({**named, "allowed_tools": allowed}, True)), "invalid_tool_choice")


def _one_of(
    payloads: dict[str, Any], closed: bool, optional: Mapping[str, Any] = {}, *, others: bool = False
) -> Any:
    """`{"type": X, X: payload}`, the form of tools and of choices."""
    sorts = {
        sort: record({"type": str, sort: payload}, optional, closed=closed)
        for sort, payload in payloads.items()
    }
    return tagged("type", sorts, others=others)
