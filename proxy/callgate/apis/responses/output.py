"""The one response that a client gets, as a value: its items, its calls and the usage of all turns."""

import time
from collections.abc import Sequence
from typing import Any

from callgate import jsontext
from callgate.apis.base import set_apart
from callgate.apis.responses.forms import FUNCTION, MCP_APPROVAL, form_of
from callgate.apis.responses.items import own_id, without_calls
from callgate.apis.responses.parts import OUTPUT_TEXT, text_of
from callgate.apis.responses.toolset import Toolset
from callgate.calls import Call, Draft, Turn, make_turn
from callgate.errors import reported_failure, stream_cut, unreadable_answer
from callgate.jsontext import JsonObject

_ID_PREFIXES = {"message": "msg", "reasoning": "rs"}
_KEPT_ON_CALLS = ("caller", "async")


class Output:
    def __init__(self, request: JsonObject, toolset: Toolset, *, external: bool) -> None:
        self.items: list[JsonObject] = []
        self.toolset = toolset
        self._token_limit = request.get("max_output_tokens")
        self._kept = (*_KEPT_ON_CALLS, "extra_content") if external else _KEPT_ON_CALLS
        self._fields: JsonObject = {
            "model": request.get("model") or "",
            "parallel_tool_calls": request.get("parallel_tool_calls") is not False,
            "tool_choice": request.get("tool_choice") or "auto",
            "tools": [],
        }
        self._identity: JsonObject = {}
        self._usage: JsonObject | None = None
        self._incomplete: JsonObject | None = None  # Why the last turn was cut short.
        self._item_ids: set[str] = set()
        self._call_ids: set[str] = set()
        self._turn_start = 0

    @property
    def said_in_turn(self) -> int:
        return len(self.items) - self._turn_start

    def note(self, response: JsonObject) -> None:
        """Take the fields of one of the backend's snapshots. The first gives the response its id."""
        for key, value in without_calls(response).items():
            if value is not None or key not in self._fields:
                self._fields[key] = value
        self._fields.pop("output_text", None)
        if not self._identity:
            given_id, created_at = response.get("id"), response.get("created_at")
            self._identity = {
                "id": given_id if given_id and isinstance(given_id, str) else own_id("resp"),
                "object": "response",
                "created_at": int(created_at if isinstance(created_at, int | float) else time.time()),
            }

    def add(self, item: JsonObject) -> int:
        """Append an item, under an id that no other has. Gives its index."""
        given = item.get("id")
        if not given or not isinstance(given, str) or given in self._item_ids:
            item["id"] = own_id(_ID_PREFIXES.get(item["type"], "item"))
        self._item_ids.add(item["id"])
        self.items.append(item)
        return len(self.items) - 1

    def line(self, line: str) -> JsonObject:
        """A message for a line of callgate's own. Clients join messages with nothing between them."""
        text = set_apart(line, next(filter(None, map(text_of, reversed(self.items))), ""))
        self._turn_start += 1  # It is no part of what the model says next.
        content = [OUTPUT_TEXT.part({}, text)]
        return {"type": "message", "role": "assistant", "status": "completed", "content": content}

    def end_turn(self, response: JsonObject, calls: Sequence[tuple[JsonObject, int]]) -> Turn:
        """`calls` are the turn's call items, each with the number of other items before it."""
        self.note(response)
        tokens = self._count(response.get("usage"))
        is_incomplete = response.get("status") == "incomplete"
        # llama-server and transformers call a turn completed when the limit has cut it.
        at_limit = isinstance(self._token_limit, int) and 0 < self._token_limit <= tokens
        drafts = [self._draft(item, position) for item, position in calls]
        for draft in drafts:
            status = draft.wire["item"].get("status")
            in_doubt = status != "completed" if is_incomplete else at_limit
            if status == "incomplete" or (in_doubt and draft is drafts[-1]):
                _mark_unfinished(draft)
        said, self._turn_start = self.items[self._turn_start :], len(self.items)
        has_text = any(text_of(item).strip() for item in said)
        turn = make_turn(
            drafts, self._call_ids, said=said, has_text=has_text, hit_limit=is_incomplete or at_limit
        )
        # Text alone keeps the backend's own ending: SDKs raise for a stream that isn't `completed`.
        self._incomplete = None
        if turn.cut_short and (is_incomplete or drafts or not has_text):
            details = response.get("incomplete_details")
            has_reason = isinstance(details, dict) and details.get("reason")
            self._incomplete = details if has_reason else {"reason": "max_output_tokens"}
        return turn

    def release(self, call: Call) -> int:
        """Append a call as the type of item that its tool was declared for. Gives its index."""
        declared, sent = self.toolset.declared[call.name], call.wire["item"]
        form = declared.form
        item = form.write(call.arguments, call.text)
        for key in (*self._kept, *form.kept) if sent["type"] == form.type else ():
            if sent.get(key):
                item[key] = sent[key]
        item.update(declared.address, type=form.type)
        if form is not MCP_APPROVAL:
            item.update(call_id=call.id, status="completed")
        # The backend's id names what the backend has stored, so a call that has been changed can't have it.
        is_stored = sent.get("id") and sent["type"] == form.type and _is_unchanged(call)
        item["id"] = sent["id"] if is_stored else own_id(form.id_prefix, call.id)
        return self.add(item)

    def snapshot(self, status: str, error: JsonObject | None = None) -> JsonObject:
        if not self._identity:
            self.note({})
        return {
            **self._identity,
            **self._fields,
            **self._identity,
            "status": status,
            "error": error,
            "incomplete_details": self._incomplete if status == "incomplete" else None,
            "output": self.items,
            "usage": self._usage,
        }

    def final(self) -> JsonObject:
        return self.snapshot("incomplete" if self._incomplete else "completed")

    def _draft(self, item: JsonObject, position: int) -> Draft:
        form = form_of(item["type"])
        arguments = form.read(item)
        text = arguments if isinstance(arguments, str) else _as_text(arguments)
        # The id of an approval request is all that a client needs to approve it, so events get another.
        call_id = None if form is MCP_APPROVAL else item.get("call_id") or item.get("id")
        name = self.toolset.resolve(form, item)
        wire = {"item": item, "position": position, "text": text}
        return Draft(call_id if isinstance(call_id, str) else "", name, [text], wire)

    def _count(self, usage: object) -> int:
        """Add a turn's usage, and give its output tokens."""
        if not isinstance(usage, dict):
            return 0
        earlier = self._usage or {}
        tokens, input_tokens = _number(usage, "output_tokens"), _number(usage, "input_tokens")
        output_tokens = tokens + _number(earlier, "output_tokens")
        read, written = _details(usage, "input_tokens_details"), _details(usage, "output_tokens_details")
        reasoned = _number(_details(earlier, "output_tokens_details"), "reasoning_tokens")
        self._usage = {
            **usage,
            "input_tokens": input_tokens,
            "input_tokens_details": {
                **read,
                "cached_tokens": _number(read, "cached_tokens"),
                "cache_write_tokens": _number(read, "cache_write_tokens"),
            },
            "output_tokens": output_tokens,
            "output_tokens_details": {
                **written,
                "reasoning_tokens": reasoned + _number(written, "reasoning_tokens"),
            },
            "total_tokens": input_tokens + output_tokens,
        }
        return tokens


def check_ended(response: JsonObject) -> None:
    """Raise unless this last snapshot is of a turn that ran to an end."""
    status = response.get("status")
    if response.get("error") or status in ("failed", "cancelled"):
        raise reported_failure(response.get("error") or f"The backend's response has the status {status}.")
    if status in ("queued", "in_progress"):
        raise stream_cut()


def _as_text(arguments: object) -> str:
    try:
        return jsontext.dumps(arguments).decode()
    except (TypeError, RecursionError):
        raise unreadable_answer("a call is nested too deeply") from None


def _mark_unfinished(draft: Draft) -> None:
    """Arguments that are JSON text show for themselves that they were cut. Free text doesn't."""
    if draft.wire["item"]["type"] != FUNCTION.type:
        draft.pieces = [draft.pieces[0].removesuffix("}")]


def _is_unchanged(call: Call) -> bool:
    sent = call.wire["text"]
    return bool(sent == call.text or jsontext.loads_exact(sent.strip() or "{}") == call.arguments)


def _number(counts: JsonObject, key: str) -> int:
    count = counts.get(key)
    return count if isinstance(count, int) else 0


def _details(usage: JsonObject, key: str) -> dict[str, Any]:
    details = usage.get(key)
    return details if isinstance(details, dict) else {}
