"""A chat turn's calls, put together from whatever a backend sends."""

from typing import NamedTuple

from callgate import jsontext
from callgate.apis.budget import CALL_OVERHEAD, CallBudget
from callgate.apis.chat.calls import as_text
from callgate.calls import Draft
from callgate.errors import unreadable_answer
from callgate.jsontext import JsonObject

_MAX_VAIN_PARSES = 64  # Of a call's text so far. Without a bound, the cost could grow with its square.


class Fragment(NamedTuple):
    id: str
    name: str
    piece: str  # Of the arguments' text.
    entry: JsonObject


class CallAssembler:
    """Backends leave out, repeat and reuse each of index, id and name."""

    __slots__ = ("_budget", "_by_id", "_by_index", "_drafts", "_keep_extra", "_vain_parses")

    def __init__(self, max_bytes: int, *, keep_extra_content: bool) -> None:
        self._budget = CallBudget(max_bytes)
        self._keep_extra = keep_extra_content
        self._drafts: list[Draft] = []
        self._by_index: dict[int | None, Draft] = {}  # Under None, the last that was added to.
        self._by_id: dict[tuple[int | None, str], Draft] = {}
        self._vain_parses = 0

    def add_whole(self, entry: JsonObject) -> None:
        self._fill(self._start(), _read(entry))

    def add_fragment(self, entry: JsonObject) -> bool:
        """False if it says nothing: some backends put an empty call in every delta."""
        fragment = _read(entry)
        index = entry.get("index")
        if not isinstance(index, int):
            index = None
        draft = self._by_id.get((index, fragment.id)) or self._by_index.get(index)
        if draft is None and not fragment.name:
            draft = self._by_id.get((None, fragment.id))
        if draft is not None and fragment.name and draft.name:
            if _repeats(draft, fragment):
                return False
            if self._starts_another(draft, fragment):
                draft = None
        draft = self._by_index[index] = self._by_index[None] = draft or self._start()
        if fragment.id and not draft.id:
            self._by_id[index, fragment.id] = self._by_id[None, fragment.id] = draft
        self._fill(draft, fragment)
        return bool(fragment.name or fragment.piece)

    def drafts(self) -> list[Draft]:
        drafts = [draft for draft in self._drafts if draft.id or draft.name or draft.pieces]
        for draft in drafts:
            if draft.wire.get("type") == "custom":
                draft.pieces = [jsontext.dumps({"input": "".join(draft.pieces)}).decode()]
            elif not draft.name:
                _unwrap_old_tgi(draft)
        return drafts

    def _starts_another(self, draft: Draft, fragment: Fragment) -> bool:
        if fragment.id and draft.id and fragment.id != draft.id:
            return True
        if fragment.name != draft.name:  # Or else it is the rest of the name.
            return bool(draft.pieces) or "type" in fragment.entry
        # Calls to one tool, with nothing but their JSON to tell them apart.
        return fragment.piece.startswith("{") and self._is_whole(draft)

    def _is_whole(self, draft: Draft) -> bool:
        if not draft.pieces or not draft.pieces[-1].endswith("}") or self._vain_parses == _MAX_VAIN_PARSES:
            return False
        try:
            jsontext.loads_exact("".join(draft.pieces))
        except ValueError:
            self._vain_parses += 1
            return False
        return True

    def _start(self) -> Draft:
        self._budget.spend("", CALL_OVERHEAD)
        self._drafts.append(draft := Draft())
        return draft

    def _fill(self, draft: Draft, fragment: Fragment) -> None:
        call_id, name, piece, entry = fragment
        kept = piece
        if call_id and not draft.id:
            draft.id = call_id
            kept += call_id
        if name and name != draft.name:
            draft.name += name
            kept += name
        if piece:
            draft.pieces.append(piece)
        self._budget.spend(kept)
        if entry.get("custom"):
            draft.wire["type"] = "custom"
        if self._keep_extra and (extra := entry.get("extra_content")):
            self._budget.spend(jsontext.dumps(extra).decode())
            draft.wire["extra_content"] = extra


def _read(entry: JsonObject) -> Fragment:
    custom = entry.get("custom")
    function = custom or entry.get("function") or {}
    if not isinstance(function, dict):
        raise unreadable_answer("a tool call's function is not an object")
    arguments = function.get("input" if custom else "arguments")
    return Fragment(as_text(entry.get("id")), as_text(function.get("name")), as_text(arguments), entry)


def _repeats(draft: Draft, fragment: Fragment) -> bool:
    """Some backends send a call once more, whole, with their finish. A client would run it twice."""
    call_id, name, piece, _ = fragment
    could_be = call_id and (call_id, name) == (draft.id, draft.name) and len(piece) >= len(draft.pieces)
    return bool(could_be) and piece.startswith("{") and piece.endswith("}") and piece == "".join(draft.pieces)


def _unwrap_old_tgi(draft: Draft) -> None:
    """TGI up to 3.1 spells out `{"function": {"_name": ..., ...}}`, and may add its end-of-turn token."""
    text = "".join(draft.pieces)
    try:
        arguments = jsontext.loads_exact(text[: text.rfind("}") + 1])["function"]
        name = as_text(arguments.pop("_name"))
        draft.name, draft.pieces = name, [jsontext.dumps(arguments).decode()]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return
