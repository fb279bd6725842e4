"""A streamed reply: one well-formed message, whatever the backend sent and however many turns it took."""

from collections.abc import Collection, Sequence

from callgate.apis.base import StreamReply, set_apart
from callgate.apis.messages.blocks import refuse_possible_call, text_block
from callgate.apis.messages.relay import BlockRelay
from callgate.apis.messages.tally import Tally, further_fields, message_head
from callgate.apis.messages.tool_use import write_call
from callgate.apis.messages.writer import BlockWriter
from callgate.apis.sse import DONE, named_frame, read_exactly, read_object
from callgate.calls import Call, Turn
from callgate.errors import stream_cut, unreadable_answer
from callgate.jsontext import JsonObject

_PING = b'event: ping\ndata: {"type":"ping"}\n\n'
_MESSAGE_STOP = b'event: message_stop\ndata: {"type":"message_stop"}\n\n'


class MessagesStream(StreamReply):
    def __init__(
        self, model: str, max_call_bytes: int, *, external: bool, toolset_members: Collection[str] = ()
    ) -> None:
        self._model = model
        self._max_call_bytes = max_call_bytes
        self._external = external
        self._toolset_members = toolset_members
        self._tally = Tally()
        self._writer = BlockWriter()
        self._relay = BlockRelay(self._writer, max_call_bytes, external=external)
        self._started = False
        self._finished = False  # The backend has given this turn's stop reason.
        self._last_text = ""
        # What the backend put in its `message_delta` events and their `delta`, for the one that is sent.
        self._closing: JsonObject = {}
        self._closing_delta: JsonObject = {}

    def feed(self, name: bytes, data: bytes) -> bytes:
        self._plain_texts = None
        if self.turn_ended or data == DONE:
            self.turn_ended = True
            return b""
        event = read_object(name, data)
        sort = event.get("type")
        if sort == "content_block_delta" and self._started:
            frame, self._plain_texts = self._relay.delta(event)
            return frame
        if sort is None:
            sort = event["type"] = name.decode(errors="replace")
        if sort == "message_start":
            return self._read_start(event, data)
        return self._start() + self._read(event, data)

    def end_turn(self) -> Turn:
        if not (self._finished or self.turn_ended):
            raise stream_cut()
        drafts, said = self._relay.result()
        texts = (block["text"] for block in reversed(said) if block["type"] == "text" and block["text"])
        self._last_text = next(texts, self._last_text)
        self._relay = BlockRelay(self._writer, self._max_call_bytes, external=self._external)
        self._finished = self.turn_ended = False
        return self._tally.end_turn(drafts, said)

    def signal(self, event: JsonObject | None = None) -> bytes:
        return self._start() + (named_frame({"type": "ping", "callgate": event}) if event else _PING)

    def say(self, line: str) -> bytes:
        self._last_text = text = set_apart(line, self._last_text)
        return self._start() + self._writer.write_whole(text_block(""), "text_delta", "text", text)

    def finish(self, released: Sequence[Call]) -> bytes:
        frames = [self._start(), self._writer.close()]
        for call in released:
            start = {**write_call(call, self._toolset_members), "input": {}}
            frames.append(self._writer.write_whole(start, "input_json_delta", "partial_json", call.text))
        delta = self._tally.stop(released=bool(released)) | self._closing_delta
        closing = {"type": "message_delta", **self._closing, "delta": delta, "usage": self._tally.usage}
        return b"".join((*frames, named_frame(closing), _MESSAGE_STOP))

    def fail(self, error: JsonObject) -> bytes:
        return named_frame({"type": "error", "error": error})

    def _start(self, message: JsonObject | None = None) -> bytes:
        if self._started:
            return b""
        self._started = True
        head = message_head(message or {}, self._model)
        head |= {"stop_reason": None, "stop_sequence": None, "usage": self._tally.opening_usage()}
        return named_frame({"type": "message_start", "message": head})

    def _read_start(self, event: JsonObject, data: bytes) -> bytes:
        message = _object(event, "message")
        blocks = _object(read_exactly(data), "message")["content"] if message.get("content") else []
        if not isinstance(blocks, list):
            raise unreadable_answer("its content is not a list of blocks")
        self._tally.note_usage(message.get("usage"))
        self._tally.note_message(message)
        if self._started and message.get("container"):  # The client needs it to go on, and missed it.
            self._closing_delta["container"] = message["container"]
        frames = [self._start(message)]
        for index, block in enumerate(blocks):
            frames += (self._relay.start(index, block), self._relay.stop(index))
        return b"".join(frames)

    def _read(self, event: JsonObject, data: bytes) -> bytes:
        match event["type"]:
            case "content_block_start":
                exact = read_exactly(data) if _object(event, "content_block").get("input") else event
                self._finished = False  # A finish vouches only for the blocks before it.
                return self._relay.start(event.get("index"), _object(exact, "content_block"))
            case "content_block_delta":
                return self._relay.delta(event)[0]
            case "content_block_stop":
                return self._relay.stop(event.get("index"), incomplete=bool(event.get("incomplete")))
            case "message_delta":
                self._read_closing(event)
                return self._writer.close() if self._finished else b""
            case "message_stop":
                self.turn_ended = True
                return self._writer.close()
            case "ping":  # Never relayed, since callgate's own events ride on pings.
                return b""
            case str(sort) if sort:
                refuse_possible_call(event)
                return b"" if "index" in event else named_frame(event)
        raise unreadable_answer("an event has no type")

    def _read_closing(self, event: JsonObject) -> None:
        delta = _object(event, "delta")
        self._finished |= self._tally.note_message(delta)
        self._tally.note_usage(event.get("usage"))
        self._closing |= further_fields(event)
        self._closing_delta |= {key: value for key, value in further_fields(delta).items() if value}


def _object(event: JsonObject, key: str) -> JsonObject:
    value = event.get(key) or {}
    if not isinstance(value, dict):
        raise unreadable_answer(f"an event's {key} is not an object")
    return value
