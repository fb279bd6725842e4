"""A streamed chat reply. Text passes at once; calls, the finish and usage wait for the gate."""

import secrets
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from callgate.apis import sse
from callgate.apis.base import StreamReply, gap_after, set_apart
from callgate.apis.chat.calls import take_entries, wire_fragments, with_exact_arguments
from callgate.apis.chat.transcript import SIGNED_KEYS, TEXT_KEYS, Transcript, read_choices
from callgate.calls import Call, Turn
from callgate.errors import stream_cut, unreadable_answer
from callgate.jsontext import JsonObject
from callgate.visible import shortened, visible

_EVENT_KEYS = ("type", "approval_id", "awaiting_confirmation")


class ChatStream(StreamReply):
    def __init__(self, model: str, max_call_bytes: int, *, external: bool) -> None:
        self._model = model
        self._transcript = Transcript(max_call_bytes, external=external)
        self._head: JsonObject = {}  # What every chunk of the reply starts with.
        self._has_role: set[int] = set()  # SDKs append a second role to the first.
        self._last_text = ""
        self._finishes: dict[int, JsonObject] = {}  # The last turn's finish chunks, by choice.
        self._usage_chunk: JsonObject | None = None
        self._begin_turn()

    def _begin_turn(self) -> None:
        self.turn_ended = self.turn_finished = False
        self._said: defaultdict[str, list[Any]] = defaultdict(list)
        self._finishing: dict[int, JsonObject] = {}
        self._usage: object = None
        self._text_runs_on = bool(self._last_text)  # An earlier turn's, which this one's must not stick to.

    def feed(self, name: bytes, data: bytes) -> bytes:
        self._plain_texts = None
        if data.startswith(sse.DONE):
            self.turn_ended = True
            return b""
        chunk = sse.read_object(name, data)
        if self._take_plain_text(chunk):
            return sse.frame(chunk)
        chunk = with_exact_arguments(chunk, data)
        choices = read_choices(chunk, "delta")
        if "type" in chunk and str(chunk["type"]).startswith("tool_"):  # It would pass for callgate's event.
            chunk = {key: value for key, value in chunk.items() if key not in _EVENT_KEYS}
        if usage := chunk.get("usage"):
            self._usage = usage
            if self._only_counts(choices):
                self._usage_chunk = chunk
                return b""
        if not choices:
            return self._relay_bare(chunk)
        chunk["id"] = (self._head or self._open(chunk))["id"]
        chunk["choices"] = relayed = [choice for choice in choices if self._take(choice, chunk)]
        return sse.frame(chunk) if relayed else b""

    def _take_plain_text(self, chunk: JsonObject) -> bool:
        """Nearly every chunk is more text for the first choice, with nothing to change."""
        try:
            (choice,) = chunk["choices"]
            ((key, text),) = choice["delta"].items()
            if (
                key in self._said  # So the first of its sort has been through every step.
                and key in TEXT_KEYS
                and type(text) is str
                and choice["index"] == 0
                and chunk["id"] == self._head["id"]
                and not (choice.get("finish_reason") or "message" in choice)
                and not (chunk.get("usage") or "type" in chunk)
            ):
                self._plain_texts = self._said[key]
                self._plain_texts.append(text)
                return True
        except (LookupError, TypeError, ValueError, AttributeError):
            pass
        return False

    def _only_counts(self, choices: list[JsonObject]) -> bool:
        """A usage chunk has no choices or, from some providers, an empty one after the finish."""
        return not choices or (
            bool(self._finishing)
            and not any(c.get("finish_reason") or any(_news(c["delta"])) for c in choices)
        )

    def _relay_bare(self, chunk: JsonObject) -> bytes:
        """Such as a provider's content filter results. With no `choices` at all, it would break clients."""
        head = self._head or self._open(chunk)
        ours = {"id": head["id"], "choices": []} if "choices" in chunk else self._chunk({})
        return sse.frame(chunk | ours)

    def _take(self, choice: JsonObject, chunk: JsonObject) -> bool:
        """Keep back what must wait. True if anything is left to relay."""
        delta = choice["delta"]
        index = choice.setdefault("index", 0)
        if type(index) is not int:
            raise unreadable_answer("a choice's index is not a number")
        kept_back = False
        if "tool_calls" in delta or "function_call" in delta:
            for entry in take_entries(delta):
                kept_back = True
                if self._transcript.calls.add_fragment(entry) and index in self._finishing:
                    del self._finishing[index]
                    self.turn_finished = False  # That finish didn't vouch for this call.
        if index in self._has_role:
            delta.pop("role", None)
        else:
            self._has_role.add(index)
            delta["role"] = "assistant"
            self.turn_finished = False
        if index == 0:
            self._remember(delta)
            if self._text_runs_on and delta.get("content") and isinstance(delta["content"], str):
                self._text_runs_on = False
                delta["content"] = gap_after(self._last_text) + delta["content"]
        if choice.get("finish_reason"):
            self._keep_finish(index, choice, chunk)
            kept_back = True
        if kept_back and not delta.get("content"):
            choice.pop("logprobs", None)  # They would spell out the call.
        return not kept_back or any(delta.values())

    def _remember(self, delta: JsonObject) -> None:
        for key, value in delta.items():
            if value:
                self._said[key].append(value)

    def _keep_finish(self, index: int, choice: JsonObject, chunk: JsonObject) -> None:
        finish = {**choice, "delta": {}}
        if finish.get("logprobs"):
            finish["logprobs"] = None
        self._finishing[index] = {**chunk, "choices": [finish]}
        choice["finish_reason"] = None
        chunk.pop("usage", None)
        # Some backends ignore `n`, so only the choices that began have to finish.
        self.turn_finished = self._finishing.keys() >= self._has_role

    def end_turn(self) -> Turn:
        if not (self.turn_ended or self.turn_finished):
            raise stream_cut()
        message = {key: _put_together(key, values) for key, values in self._said.items()}
        self._last_text = message.get("content") or self._last_text
        self._finishes = self._finishing
        reason = self._finishes[0]["choices"][0]["finish_reason"] if 0 in self._finishes else None
        turn = self._transcript.end_turn(message, reason, self._usage)
        self._begin_turn()
        return turn

    def signal(self, event: JsonObject | None = None) -> bytes:
        chunk = self._chunk({})
        if event:
            chunk |= event
            if status := _open_webui_status(event):
                chunk["event"] = status
        return sse.frame(chunk)

    def say(self, line: str) -> bytes:
        self._last_text = set_apart(line, self._last_text)
        return self._write({"content": self._last_text})

    def finish(self, released: Sequence[Call]) -> bytes:
        frames = [] if 0 in self._has_role else [self._write({})]
        for position, call in enumerate(released):
            frames += [self._write({"tool_calls": [entry]}) for entry in wire_fragments(call, position)]
        usage = self._transcript.usage
        for index in sorted(self._has_role):
            chunk = self._finishes.get(index) or self._chunk({}, index)
            (choice,) = chunk["choices"]
            choice["finish_reason"] = self._transcript.finish_reason(choice["finish_reason"], released)
            # A client that didn't ask for usage may not survive a chunk without choices.
            if usage and (chunk.get("usage") or not self._usage_chunk):
                chunk["usage"] = usage
            frames.append(sse.frame(chunk))
        if self._usage_chunk:
            ours = {"id": self._head["id"], "choices": [], "usage": usage}
            frames.append(sse.frame(self._head | self._usage_chunk | ours))
        return b"".join((*frames, sse.END))

    def fail(self, error: JsonObject) -> bytes:
        return sse.frame({"error": error})

    def _write(self, delta: JsonObject) -> bytes:
        if 0 not in self._has_role:
            self._has_role.add(0)
            delta = {"role": "assistant", **delta}
        return sse.frame(self._chunk(delta))

    def _chunk(self, delta: JsonObject, index: int = 0) -> JsonObject:
        choice = {"index": index, "delta": delta, "finish_reason": None}
        return {**(self._head or self._open({})), "choices": [choice]}

    def _open(self, chunk: JsonObject) -> JsonObject:
        self._head = {
            "id": chunk.get("id") or f"chatcmpl-{secrets.token_hex(12)}",
            "object": "chat.completion.chunk",
            "created": chunk.get("created") or int(time.time()),
            "model": chunk.get("model") or self._model,
        }
        return self._head


def _news(delta: JsonObject) -> list[Any]:
    return [value for key, value in delta.items() if key != "role"]


def _put_together(key: str, values: list[Any]) -> Any:
    if key in SIGNED_KEYS:
        return [block for blocks in values if isinstance(blocks, list) for block in blocks]
    if key == "extra_content":
        return values[-1]
    return "".join(value for value in values if isinstance(value, str))


def _open_webui_status(event: JsonObject) -> JsonObject | None:
    """Open WebUI shows this as a status line, so that a hold doesn't look like a hang."""
    if event["type"] == "tool_args":
        return None
    name = visible(shortened(event["tool_name"], 64))
    done = event["type"] == "tool_end"
    if done:
        description = f"{name}: {event['outcome']}"
    else:
        description = (
            f"Waiting for approval of {name}" if event["awaiting_confirmation"] else f"Running {name}"
        )
    return {"type": "status", "data": {"description": description, "done": done}}
