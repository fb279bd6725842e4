"""A request's `tool_choice`."""

from typing import Literal

from callgate.apis.checks import invalid
from callgate.apis.responses.toolset import Toolset, family
from callgate.apis.shapes import TEXT, Shape, many, record
from callgate.calls import ToolChoice
from callgate.jsontext import JsonObject

_REFERENCE = record({"type": TEXT}, {"name": TEXT | None, "namespace": TEXT | None})
_MODE = Shape(Literal["auto", "none", "required"], "invalid_tool_choice")
_ONE_TOOL = Shape(_REFERENCE, "invalid_tool_choice")
_SOME_TOOLS = Shape(
    record({"tools": many(_REFERENCE)}, {"mode": Literal["auto", "required"]}), "invalid_tool_choice"
)


def read_choice(given: object, toolset: Toolset) -> ToolChoice:
    """Whether the tools that it names are declared is checked later, once callgate's own are offered."""
    if given is None:
        return ToolChoice()
    if not isinstance(given, dict):
        _MODE.check(given, "tool_choice")
        return ToolChoice(given)  # type: ignore[arg-type]
    if given.get("type") == "allowed_tools":
        _SOME_TOOLS.check(given, "tool_choice")
        names = frozenset(name for reference in given["tools"] for name in _names(reference, toolset))
        return ToolChoice(given.get("mode", "auto"), names)
    _ONE_TOOL.check(given, "tool_choice")
    if family(given["type"]) in toolset.hosted:
        return ToolChoice()  # The provider makes that call, and what the model does next is free.
    return ToolChoice("required", frozenset(_names(given, toolset)))


def without_withheld(given: object, toolset: Toolset, withheld: set[str]) -> object:
    """The choice with no word of provider tools that were left out, which a provider would refuse."""

    def is_withheld(reference: JsonObject) -> bool:
        name = family(reference["type"])
        is_gone = name not in toolset.hosted and not withheld.isdisjoint((name, reference["type"]))
        return is_gone or f"mcp__{reference.get('server_label')}" in withheld

    if not isinstance(given, dict):
        return given
    if given["type"] != "allowed_tools":
        return "auto" if is_withheld(given) else given
    references = [reference for reference in given["tools"] if not is_withheld(reference)]
    return {**given, "tools": references} if references else "none"


def _names(reference: JsonObject, toolset: Toolset) -> list[str]:
    if reference["type"] not in ("function", "custom", "namespace"):
        return [family(reference["type"])]
    name, namespace = reference.get("name"), reference.get("namespace")
    if name is None:
        raise invalid("tool_choice", 'names no tool. Send {"type": "function", "name": NAME}')
    if reference["type"] == "namespace":
        return toolset.members.get(name) or [name]
    return [f"{namespace}.{name}" if namespace else name]
