"""Chat's `tool_calls` entries: taken out of a backend's answer, and written again."""

import re
from collections.abc import Iterator
from typing import Any

from callgate import jsontext
from callgate.apis import sse
from callgate.calls import Call
from callgate.errors import unreadable_answer
from callgate.jsontext import JsonObject

_OBJECT_ARGUMENTS = re.compile(rb'"arguments"\s*:\s*\{')


def with_exact_arguments(answer: JsonObject, data: bytes) -> JsonObject:
    """Arguments that come as an object, as TGI's do, keep their exact numbers."""
    return sse.read_exactly(data) if _OBJECT_ARGUMENTS.search(data) else answer


def take_entries(message: JsonObject) -> list[JsonObject]:
    """Remove the calls from a message or a delta, in each form that a client would run."""
    entries = message.pop("tool_calls", None) or []
    if not isinstance(entries, list):  # TGI up to 3.1 sends one object.
        entries = [entries]
    if legacy := message.pop("function_call", None):
        entries.append({"function": legacy})
    if not all(isinstance(entry, dict) for entry in entries):
        raise unreadable_answer("a tool call is not an object")
    return entries


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else jsontext.dumps(value).decode()


def wire_call(call: Call) -> JsonObject:
    kind, key, text = _payload(call)
    return {"id": call.id, "type": kind, kind: {"name": call.name, key: text}, **call.wire}


def wire_fragments(call: Call, index: int) -> Iterator[JsonObject]:
    """The call as entries of deltas, the name only in the first."""
    kind, key, text = _payload(call)
    pieces = sse.pieces(text)
    yield {"index": index, **wire_call(call), kind: {"name": call.name, key: next(pieces, "")}}
    for piece in pieces:
        yield {"index": index, kind: {key: piece}}


def _payload(call: Call) -> tuple[str, str, str]:
    if call.wire.get("type") == "custom":
        return "custom", "input", as_text(call.arguments.get("input"))
    return "function", "arguments", call.text
