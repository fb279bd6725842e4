"""A streamed reply: one well-formed response, whatever the backend's turns were like."""

import re
from collections.abc import Sequence

from callgate.apis import sse
from callgate.apis.base import StreamReply
from callgate.apis.responses.events import EventWriter
from callgate.apis.responses.items import without_calls
from callgate.apis.responses.output import Output
from callgate.apis.responses.reader import TurnReader
from callgate.apis.responses.relayed import RelayedItem
from callgate.apis.translation import Cast
from callgate.calls import Call, Turn
from callgate.errors import stream_cut
from callgate.jsontext import JsonObject

_SEQUENCE_KEY = b'"sequence_number":'
_NUMBERED = re.compile(_SEQUENCE_KEY + rb" ?(?:0|[1-9]\d*)(?=[,}])")
_UNNUMBERED = _SEQUENCE_KEY + b"0"


class ResponsesStream(StreamReply):
    def __init__(self, output: Output, max_call_bytes: int) -> None:
        self._output = output
        self._max_call_bytes = max_call_bytes
        self._events = EventWriter()
        self._reader = TurnReader(output, self._events, max_call_bytes)
        self._last_source: object = None

    def feed(self, name: bytes, data: bytes) -> bytes:
        reader = self._reader
        self._plain_texts = None
        if self.turn_ended:
            return b""
        if data == sse.DONE:
            reader.end_at_marker()
        else:
            event = sse.read_object(name, data)
            get = event.get
            source = (
                get("type"),
                get("item_id"),
                get("output_index"),
                get("content_index"),
                get("summary_index"),
            )
            # Nearly every event is one more piece of what the last one was a piece of.
            if source == self._last_source and reader.running is not None:
                frame = reader.running(event)
                self._plain_texts = reader.running_part.plain_texts if reader.running_part else None
                return frame
            self._last_source = source
            self._read(name, event, data)
        self.turn_ended = reader.turn is not None
        return self._events.take()

    def mould(self, chunk: bytes, frame: bytes) -> Cast | None:
        """The mould is made without the sequence numbers, the backend's and ours, which always differ."""
        if not self._plain_texts or frame.count(_SEQUENCE_KEY) != 1:
            return None
        cast = super().mould(_NUMBERED.sub(_UNNUMBERED, chunk), _NUMBERED.sub(_UNNUMBERED, frame))
        if cast is None:
            return None
        events = self._events

        def cast_and_number(chunk: bytes) -> bytes | None:
            if frame := cast(_NUMBERED.sub(_UNNUMBERED, chunk)):
                frame = frame.replace(_UNNUMBERED, b"%b%d" % (_SEQUENCE_KEY, events.sequence_number), 1)
                events.sequence_number += 1
            return frame

        return cast_and_number

    def end_turn(self) -> Turn:
        turn = self._reader.turn
        if turn is None:
            raise stream_cut()
        self._reader = TurnReader(self._output, self._events, self._max_call_bytes)
        self.turn_ended = False
        return turn

    def signal(self, event: JsonObject | None = None) -> bytes:
        self._open()
        self._events.write("keepalive", {"callgate": event} if event else {})
        return self._events.take()

    def say(self, line: str) -> bytes:
        self._open()
        message = self._output.line(line)
        RelayedItem(message, self._output, self._events).close(message)
        return self._events.take()

    def finish(self, released: Sequence[Call]) -> bytes:
        self._open()
        for call in released:
            index = self._output.release(call)
            self._events.write_call(self._output.items[index], index)
        response = self._output.final()
        self._events.write(f"response.{response['status']}", {"response": response})
        return self._events.take()

    def fail(self, error: JsonObject) -> bytes:
        """Clients differ on which they heed: the flat fields, the nested ones, or `response.failed`."""
        self._open()
        self._reader.abandon()
        summary = {"code": error.get("code"), "message": error.get("message")}
        self._events.write("error", {**summary, "param": error.get("param"), "error": error})
        self._events.write("response.failed", {"response": self._output.snapshot("failed", summary)})
        return self._events.take()

    def _read(self, name: bytes, event: JsonObject, data: bytes) -> None:
        if not isinstance(event.get("type"), str):
            event["type"] = name.decode(errors="replace")
        if self._events.sequence_number == 0:
            if isinstance(event.get("response"), dict):
                self._output.note(event["response"])
            elif not event["type"].startswith("response."):
                return
            self._open()
        self._reader.read(without_calls(event), data)

    def _open(self) -> None:
        """SDKs take no event before `response.created`."""
        if self._events.sequence_number == 0:
            opening = {"response": self._output.snapshot("in_progress")}
            self._events.write("response.created", opening)
            self._events.write("response.in_progress", opening)
