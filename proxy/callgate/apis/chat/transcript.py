"""What a chat reply has to remember across its turns, streamed or not."""

from collections.abc import Sequence
from typing import Any

from callgate.apis.chat.assembler import CallAssembler
from callgate.calls import Call, Turn, make_turn
from callgate.errors import stream_cut, unreadable_answer
from callgate.jsontext import JsonObject

# What the model gets back in a follow-up, beside its calls.
TEXT_KEYS = ("content", "reasoning_content", "reasoning", "refusal")
SIGNED_KEYS = ("reasoning_details", "thinking_blocks")

_SAID_KEYS = frozenset((*TEXT_KEYS, *SIGNED_KEYS, "extra_content"))

_TOKEN_LIMIT = ("length", "max_tokens", "model_length")
_BROKEN_OFF = ("error", "abort")


def read_choices(answer: JsonObject, key: str) -> list[JsonObject]:
    """An answer's choices, each with an object under `key`, which is `delta` or `message`."""
    choices = answer.get("choices") or []
    if type(choices) is not list:
        raise unreadable_answer("its choices are not a list")
    for choice in choices:
        if type(choice) is not dict:
            raise unreadable_answer("a choice is not an object")
        if type(choice.get(key)) is not dict:
            if choice.get(key) is not None:
                raise unreadable_answer(f"a choice's {key} is not an object")
            choice[key] = {}
        # SDKs merge a choice's other keys into their result, so a call could ride in on this one.
        choice.pop("message" if key == "delta" else "delta", None)
    return choices


class Transcript:
    __slots__ = (
        "_cut_short",
        "_earlier_tokens",
        "_external",
        "_max_call_bytes",
        "_used_ids",
        "calls",
        "usage",
    )

    def __init__(self, max_call_bytes: int, *, external: bool) -> None:
        self._max_call_bytes = max_call_bytes
        self._external = external
        self._used_ids: set[str] = set()
        self._earlier_tokens = 0
        self._cut_short = False
        self.calls = CallAssembler(max_call_bytes, keep_extra_content=external)
        self.usage: Any = None

    def end_turn(self, message: JsonObject, finish_reason: object, usage: object) -> Turn:
        if finish_reason in _BROKEN_OFF:
            raise stream_cut()
        said = {key: message[key] for key in message if key in _SAID_KEYS and message[key]}
        turn = make_turn(
            self.calls.drafts(),
            self._used_ids,
            said=[{"role": "assistant", "content": "", **said}],
            has_text=bool(str(said.get("content", "")).strip() or said.get("refusal")),
            hit_limit=finish_reason in _TOKEN_LIMIT,
        )
        self._cut_short = turn.cut_short
        self.calls = CallAssembler(self._max_call_bytes, keep_extra_content=self._external)
        if isinstance(usage, dict):
            self._count(usage)
        return turn

    def finish_reason(self, backends_own: object, released: Sequence[Call]) -> str:
        if released:
            return "length" if self._cut_short else "tool_calls"
        if backends_own in _TOKEN_LIMIT:
            return "length"
        return "content_filter" if backends_own == "content_filter" else "stop"

    def _count(self, usage: JsonObject) -> None:
        """Agents read the prompt's tokens as the size of their context, so only completions add up."""
        for key in ("completion_tokens", "total_tokens"):
            if isinstance(usage.get(key), int):
                usage[key] += self._earlier_tokens
        if isinstance(usage.get("completion_tokens"), int):
            self._earlier_tokens = usage["completion_tokens"]
        self.usage = usage
