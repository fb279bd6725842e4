"""What a reply remembers across its turns: the ids given out, the usage, and why it stops."""

import secrets

from callgate.calls import Draft, Turn, make_turn
from callgate.jsontext import JsonObject

# Each of these can fall in the middle of a call.
_INTERRUPTIONS = ("max_tokens", "model_context_window_exceeded", "refusal", "server_timeout")
_PROMPT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_SUMMED = ("output_tokens", "output_tokens_details", "server_tool_use")
_STOP_KEYS = ("stop_reason", "stop_sequence", "stop_details")

# Each can hold a call that wasn't released. The last two come from servers that translate from chat.
_MAY_HOLD_CALLS = ("content", "incomplete_content", "tool_calls", "__verbose")
_NOT_PASSED_ON = frozenset((*_MAY_HOLD_CALLS, *_STOP_KEYS, "usage", "type", "role"))


class Tally:
    __slots__ = ("_container", "_last_turn", "_stop", "_turn_stop", "_turn_usage", "_used_ids", "usage")

    def __init__(self) -> None:
        self.usage: JsonObject = {"input_tokens": 0, "output_tokens": 0}
        self._used_ids: set[str] = set()
        self._turn_usage: JsonObject = {}
        self._turn_stop: JsonObject = {}
        self._stop: JsonObject = {}
        self._last_turn: Turn | None = None
        self._container: object = None

    def note_usage(self, usage: object) -> None:
        """Within a turn, counts are running totals."""
        if isinstance(usage, dict):
            self._turn_usage |= {key: value for key, value in usage.items() if value is not None}

    def note_message(self, fields: JsonObject) -> bool:
        """Take a message's fields, or a closing delta's. True if they finish the turn."""
        if isinstance(container := fields.get("container"), dict):
            self._container = container.get("id")
        finishes = bool(fields.get("stop_reason"))
        if finishes:
            self._turn_stop = {key: fields[key] for key in _STOP_KEYS if key in fields}
        return finishes

    def opening_usage(self) -> JsonObject:
        return self.usage | self._turn_usage

    @property
    def interrupted(self) -> bool:
        return self._turn_stop.get("stop_reason") in _INTERRUPTIONS

    def end_turn(self, drafts: list[Draft], said: list[JsonObject]) -> Turn:
        if self._container:
            for draft in drafts:
                draft.wire["container"] = self._container
        has_text = any(block["type"] == "text" and block["text"].strip() for block in said)
        turn = make_turn(drafts, self._used_ids, said=said, has_text=has_text, hit_limit=self.interrupted)
        self._add_turn_usage()
        self._last_turn, self._stop, self._turn_stop = turn, self._turn_stop, {}
        return turn

    def stop(self, *, released: bool) -> JsonObject:
        """`stop_reason` and its companions, for the whole reply."""
        turn, reason = self._last_turn, self._stop.get("stop_reason")
        if not (turn and turn.cut_short):
            if released:
                reason = "tool_use"
            elif reason in (None, "tool_use") or (turn and turn.calls):
                reason = "end_turn"
        if reason == self._stop.get("stop_reason"):
            return {"stop_sequence": None, **self._stop}
        return {"stop_reason": reason, "stop_sequence": None}

    def _add_turn_usage(self) -> None:
        earlier, latest, self._turn_usage = self.usage, self._turn_usage, {}
        if not latest:
            return
        # A client keeps a count that isn't repeated, and would add an earlier turn's to this one's.
        self.usage = {key: 0 for key in _PROMPT_COUNTS if key in earlier} | latest
        for key in _SUMMED:
            if key in earlier:
                self.usage[key] = _add(earlier[key], latest.get(key))


def further_fields(fields: JsonObject) -> JsonObject:
    """A message's fields, less those that callgate writes itself."""
    return {key: value for key, value in fields.items() if key not in _NOT_PASSED_ON}


def message_head(fields: JsonObject, model: str) -> JsonObject:
    """A message with no content yet, from what the backend gave of one."""
    head = {"id": None, "type": "message", "role": "assistant", **further_fields(fields), "content": []}
    head["id"] = head["id"] or f"msg_{secrets.token_hex(12)}"
    head["model"] = head.get("model") or model
    return head


def _add(earlier: object, later: object) -> object:
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: _add(earlier.get(key), value) for key, value in later.items()}
    if isinstance(earlier, int) and isinstance(later, int):
        return earlier + later
    return later if earlier is None else earlier
