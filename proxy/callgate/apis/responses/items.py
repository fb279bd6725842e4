"""Which output items are calls, and the ids that callgate gives to items."""

import re
import secrets
from collections.abc import Container

from callgate.apis.responses.forms import FORMS
from callgate.apis.unknown import suggests_call
from callgate.errors import unreadable_answer
from callgate.jsontext import JsonObject

# No provider has stored an item with this in its id, so such an id is never sent to one.
_OWN_MARK = "_callgate_"

# Work that the provider does itself, with the events that report its progress.
PROGRESS = {
    "web_search_call": (".in_progress", ".searching", ".completed"),
    "file_search_call": (".in_progress", ".searching", ".completed"),
    "image_generation_call": (".in_progress", ".generating", ".partial_image", ".completed"),
    "code_interpreter_call": (".in_progress", ".interpreting", ".completed", "_code.delta", "_code.done"),
    "mcp_call": (".in_progress", ".completed", ".failed", "_arguments.delta", "_arguments.done"),
    "mcp_list_tools": (".in_progress", ".completed", ".failed"),
    "compaction": (".compacting",),
}
RELAYED = frozenset({"message", "reasoning", *PROGRESS})

# Records of what has happened at the provider. They ask nothing of a client.
_RECORDS = frozenset(
    {
        *(f"{item_type}_output" for item_type in FORMS),
        *("program_output", "clock_call_output", "tool_search_output"),
        *("video_read_call_output", "video_metadata_call_output", "mcp_approval_response"),
        *("additional_tools", "configuration_update"),
    }
)
# These look like a client's calls, and are taken for such unless the request left their tool to the provider.
_HOSTED_BY = {
    "program": "programmatic_tool_calling",
    "clock_call": "clock",
    "shell_call": "shell",
    "tool_search_call": "tool_search",
    "video_read_call": "video_read",
    "video_metadata_call": "video_read",
}

_CALL_WORDS = re.compile(
    r"call|tool|function|request|action|operation|command|cmd|exec|invo[kc]|shell|script|patch"
    r"|^(?:name|arg(?:s|v|uments)|param(?:s|eters)|input|code)$",
    re.IGNORECASE,
)
# Where other formats put calls, and where backends repeat their raw output.
CALL_FIELDS = frozenset({"tool_calls", "function_call", "required_action", "choices", "__verbose"})


def type_of(item: object) -> str:
    if not isinstance(item, dict):
        raise unreadable_answer("an output item is not an object")
    item_type = item.get("type") or ("message" if "role" in item else None)
    if not isinstance(item_type, str):
        raise unreadable_answer("an output item has no type")
    return item_type


def is_call(item: JsonObject, hosted: Container[str]) -> bool:
    """Whether a client might act on it. `hosted` has the tool types that the request left to the provider."""
    item_type = item["type"]
    if item_type in _HOSTED_BY:
        return _HOSTED_BY[item_type] not in hosted or runs_on_client(item)
    if item_type in FORMS:
        return True
    return item_type not in RELAYED and item_type not in _RECORDS and may_be_call(item)


def runs_on_client(value: JsonObject) -> bool:
    """Whether a tool or an item says so."""
    environment = value.get("environment")
    is_local = isinstance(environment, dict) and environment.get("type") == "local"
    return is_local or value.get("execution") == "client"


def may_be_call(unknown: object) -> bool:
    return suggests_call(unknown, _CALL_WORDS)


def without_calls(value: JsonObject) -> JsonObject:
    if CALL_FIELDS.isdisjoint(value):
        return value
    return {key: field for key, field in value.items() if key not in CALL_FIELDS}


def own_id(prefix: str, call_id: str | None = None) -> str:
    return f"{prefix}{_OWN_MARK}{call_id or secrets.token_hex(12)}"


def is_own_id(item_id: object) -> bool:
    return isinstance(item_id, str) and _OWN_MARK in item_id


def call_id_in(item_id: str) -> str:
    """The call that `own_id` made this id for."""
    return item_id.partition(_OWN_MARK)[2]
