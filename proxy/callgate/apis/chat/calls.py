"""Chat's `tool_calls` entries: put together from whatever a backend sends, and written again."""

import re
from collections.abc import Iterator
from typing import Any

from callgate import jsontext
from callgate.apis import sse
from callgate.apis.budget import CALL_OVERHEAD, CallBudget
from callgate.calls import Call, Draft
from callgate.errors import unreadable_answer
from callgate.jsontext import JsonObject

_OBJECT_ARGUMENTS = re.compile(rb'"arguments"\s*:\s*\{')


def read_answer(name: bytes, data: bytes) -> JsonObject:
    """A chunk or a whole body. Arguments that come as an object, as TGI's do, keep their exact numbers."""
    answer = sse.read_object(name, data)
    if _OBJECT_ARGUMENTS.search(data):
        try:
            answer = jsontext.loads_exact(data)
        except ValueError as error:
            raise unreadable_answer(str(error)) from None
    return answer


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


class CallAssembler:
    """Collects one turn's calls. Backends leave out, repeat and reuse each of index, id and name."""

    __slots__ = ("_budget", "_by_id", "_by_index", "_drafts", "_keep_extra")

    def __init__(self, max_bytes: int, *, keep_extra_content: bool) -> None:
        self._budget = CallBudget(max_bytes)
        self._keep_extra = keep_extra_content
        self._drafts: list[Draft] = []
        self._by_index: dict[int | None, Draft] = {}
        self._by_id: dict[tuple[int | None, str], Draft] = {}

    def add_whole(self, entry: JsonObject) -> None:
        self._fill(self._start(), entry, *_read_entry(entry))

    def add_fragment(self, entry: JsonObject) -> None:
        call_id, name, piece = _read_entry(entry)
        index = entry.get("index")
        if not isinstance(index, int):
            index = None
        draft = self._by_id.get((index, call_id)) or self._by_index.get(index)
        if draft is None or _starts_another(draft, call_id, name, piece):
            draft = self._start()
        self._by_index[index] = self._by_index[None] = draft
        if call_id and not draft.id:
            self._by_id[index, call_id] = self._by_id[None, call_id] = draft
        self._fill(draft, entry, call_id, name, piece)

    def drafts(self) -> list[Draft]:
        for draft in self._drafts:
            if draft.wire.get("type") == "custom":
                draft.pieces = [jsontext.dumps({"input": "".join(draft.pieces)}).decode()]
            elif not draft.name:
                _unwrap_old_tgi(draft)
        return self._drafts

    def _start(self) -> Draft:
        self._budget.spend("", CALL_OVERHEAD)
        self._drafts.append(draft := Draft())
        return draft

    def _fill(self, draft: Draft, entry: JsonObject, call_id: str, name: str, piece: str) -> None:
        if call_id and not draft.id:
            self._budget.spend(call_id)
            draft.id = call_id
        if name and name != draft.name:
            self._budget.spend(name)
            draft.name += name
        if piece:
            self._budget.spend(piece)
            draft.pieces.append(piece)
        if entry.get("custom"):
            draft.wire["type"] = "custom"
        if self._keep_extra and (extra := entry.get("extra_content")):
            self._budget.spend(jsontext.dumps(extra).decode())
            draft.wire["extra_content"] = extra


def _read_entry(entry: JsonObject) -> tuple[str, str, str]:
    function = entry.get("custom") or entry.get("function") or {}
    if not isinstance(function, dict):
        raise unreadable_answer("a tool call's function is not an object")
    arguments = function.get("input" if entry.get("custom") else "arguments")
    return _as_text(entry.get("id")), _as_text(function.get("name")), _as_text(arguments)


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else jsontext.dumps(value).decode()


def _starts_another(draft: Draft, call_id: str, name: str, piece: str) -> bool:
    if not name or not draft.name:
        return False
    if call_id and draft.id and call_id != draft.id:
        return True
    if name != draft.name:
        return bool(draft.pieces)  # Before any arguments, it is the rest of the name.
    # Whole calls to one tool, with nothing else to tell them apart.
    return len(draft.pieces) == 1 and piece.startswith("{") and _is_json(draft.pieces[0])


def _is_json(text: str) -> bool:
    try:
        jsontext.loads_exact(text)
    except ValueError:
        return False
    return True


def _unwrap_old_tgi(draft: Draft) -> None:
    """TGI up to 3.1 spells out `{"function": {"_name": ..., ...}}`, and may add its end-of-turn token."""
    text = "".join(draft.pieces)
    try:
        arguments = jsontext.loads_exact(text[: text.rfind("}") + 1])["function"]
        draft.name = _as_text(arguments.pop("_name"))
    except (ValueError, LookupError, TypeError, AttributeError):
        return
    draft.pieces = [jsontext.dumps(arguments).decode()]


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
        return "custom", "input", _as_text(call.arguments.get("input"))
    return "function", "arguments", call.text
