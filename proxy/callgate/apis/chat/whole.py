"""A chat reply that isn't streamed."""

from collections.abc import Sequence

from callgate import jsontext
from callgate.apis import sse
from callgate.apis.base import WholeReply, gap_after, set_apart
from callgate.apis.chat.calls import take_entries, wire_call, with_exact_arguments
from callgate.apis.chat.transcript import TEXT_KEYS, Transcript, read_choices
from callgate.calls import Call, Turn
from callgate.errors import unreadable_answer
from callgate.jsontext import JsonObject


class ChatWhole(WholeReply):
    def __init__(self, max_call_bytes: int, *, external: bool) -> None:
        self._transcript = Transcript(max_call_bytes, external=external)
        self._answer: JsonObject = {}
        self._made: list[Call] | None = []  # The last turn's calls; None if one was cut off.

    def read_turn(self, body: bytes) -> Turn:
        answer = with_exact_arguments(sse.read_object(b"", body), body)
        choices = read_choices(answer, "message")
        if not choices:
            raise unreadable_answer("it has no choices")
        entries = [entry for choice in choices for entry in take_entries(choice["message"])]
        for entry in entries:
            self._transcript.calls.add_whole(entry)
        first = choices[0]
        turn = self._transcript.end_turn(first["message"], first.get("finish_reason"), answer.get("usage"))
        self._made = None if turn.cut_short and entries else list(turn.calls)
        if self._answer:
            self._continue_in(answer)
        self._answer = answer
        return turn

    def say(self, line: str) -> bytes:
        message = self._answer["choices"][0]["message"]
        content = message.get("content")
        message["content"] = _joined(content, set_apart(line, content))
        return b""

    def finish(self, released: Sequence[Call]) -> bytes:
        choices = self._answer["choices"]
        for choice in choices:
            choice["finish_reason"] = self._transcript.finish_reason(choice.get("finish_reason"), released)
            if choice.get("logprobs") and self._made != list(released):
                choice["logprobs"] = None  # They would spell out a call that wasn't released.
            choice["message"].setdefault("role", "assistant")
        if released:
            choices[0]["message"]["tool_calls"] = [wire_call(call) for call in released]
        if self._transcript.usage:
            self._answer["usage"] = self._transcript.usage
        return jsontext.dumps(self._answer)

    def _continue_in(self, answer: JsonObject) -> None:
        earlier, message = self._answer["choices"][0]["message"], answer["choices"][0]["message"]
        for key in TEXT_KEYS:
            if earlier.get(key):
                message[key] = _joined(
                    earlier[key], message.get(key) and gap_after(earlier[key]), message.get(key)
                )
        if "id" in self._answer:
            answer["id"] = self._answer["id"]


def _joined(*contents: object) -> object:
    """Text after text; a list of parts, if any of them is one."""
    if not any(isinstance(content, list) for content in contents):
        return "".join(str(content) for content in contents if content)
    parts = [c if isinstance(c, list) else [{"type": "text", "text": c}] for c in contents if c]
    return [part for some in parts for part in some]
