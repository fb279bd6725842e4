"""Which content blocks are calls, and which may be relayed as they are."""

import re

from callgate.apis.unknown import suggests_call
from callgate.errors import unreadable_answer
from callgate.jsontext import JsonObject
from callgate.visible import shortened, visible

# A model's words, and a provider's reports of what it ran itself. No client runs any of them.
_RELAYED = frozenset(
    {
        "text",
        "thinking",
        "redacted_thinking",
        "server_tool_use",
        "mcp_tool_use",
        "mcp_tool_listing",
        "container_upload",
        "compaction",
        "fallback",
    }
)
_CALL_WORDS = re.compile(r"tool|call|function|command|action|argument|input|json|^name$", re.IGNORECASE)


def is_call(block: object) -> bool:
    """Raises for what isn't a block, and for an unknown one that a client might run."""
    if not isinstance(block, dict) or not isinstance(block.get("type"), str):
        raise unreadable_answer("a content block has no type")
    if block["type"] == "tool_use":
        return True
    if block["type"] not in _RELAYED and not block["type"].endswith("_tool_result"):
        refuse_possible_call(block)
    return False


def refuse_possible_call(unknown: JsonObject) -> None:
    """An unknown block, delta or event can't be judged. It passes only if nothing in it suggests a call."""
    if suggests_call(unknown, _CALL_WORDS):
        sort = visible(shortened(str(unknown.get("type")), 60))
        raise unreadable_answer(f"'{sort}' is unknown, and may be a tool call")


def text_block(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def words_of(block: JsonObject) -> str:
    """The text of a text block, or the reasoning of a thinking block."""
    words = block.get(block["type"])
    if words is not None and not isinstance(words, str):
        raise unreadable_answer("a block's text is not a string")
    return words or ""
