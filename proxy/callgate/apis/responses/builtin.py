"""Schemas for the tools that a request declares by type alone. They keep a released item well-formed."""

from callgate.calls import Tool
from callgate.jsontext import JsonObject

_TEXT = {"type": "string"}
_INTEGER = {"type": "integer"}
_WORDS = {"type": "array", "items": _TEXT, "minItems": 1}


def _exactly(required: list[str], **properties: JsonObject) -> JsonObject:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


CUSTOM_SCHEMA = _exactly(["input"], input=_TEXT)

_COMPUTER_FIELDS = ("type", "actions", "button", "keys", "path", "scroll_x", "scroll_y", "text", "x", "y")

BUILTIN_TOOLS = {
    tool.name: tool
    for tool in (
        Tool(
            "local_shell",
            _exactly(
                ["command"],
                command=_WORDS,
                env={"type": "object", "additionalProperties": _TEXT},
                working_directory=_TEXT,
                user=_TEXT,
                timeout_ms=_INTEGER,
            ),
            description="Run a program. `command` is its name, then each of its arguments.",
        ),
        Tool(
            "shell",
            _exactly(["commands"], commands=_WORDS, timeout_ms=_INTEGER, max_output_length=_INTEGER),
            description="Run shell command lines, one after another.",
        ),
        Tool(
            "apply_patch",
            _exactly(
                ["type", "path"],
                type={"type": "string", "enum": ["create_file", "update_file", "delete_file"]},
                path=_TEXT,
                diff={"type": ["string", "null"]},
            ),
            description="Create, update or delete a file. `diff` marks lines with + and -.",
        ),
        Tool("computer", {"type": "object", "properties": {name: {} for name in _COMPUTER_FIELDS}}),
    )
}
