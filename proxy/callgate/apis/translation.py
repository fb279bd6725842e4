"""From the bytes of a backend's stream to the bytes that the client gets."""

from collections.abc import Callable
from typing import Protocol

from callgate.apis.sse import EventReader
from callgate.errors import Failure

Cast = Callable[[bytes], bytes | None]

_MAX_UNFIT_MOULDS = 3  # In a row. Some backends put something new in every event.


class EventSink(Protocol):
    turn_finished: bool
    turn_ended: bool

    def feed(self, name: bytes, data: bytes) -> bytes: ...

    def mould(self, chunk: bytes, frame: bytes) -> Cast | None: ...


class Translation:
    """Of one turn."""

    __slots__ = ("_cast", "_sink", "_unfit", "before_failure", "reader")

    def __init__(self, sink: EventSink, max_event_bytes: int) -> None:
        self.reader = EventReader(max_event_bytes)
        self.before_failure = b""  # What the events ahead of a failing one gave, in the same chunk.
        self._sink = sink
        self._cast: Cast | None = None
        self._unfit = 0

    def feed(self, chunk: bytes) -> bytes:
        if self._cast:
            if frame := self._cast(chunk):
                self._unfit = 0
                return frame
            self._cast = None
            self._unfit += 1
        sink, reader = self._sink, self.reader
        began_afresh = reader.is_between_events
        events = reader.feed(chunk)
        frames = []
        try:
            for name, data in events:
                frames.append(sink.feed(name, data))
                if sink.turn_ended:
                    break
        except Failure:
            self.before_failure = b"".join(frames)
            raise
        if len(events) == 1 and began_afresh and reader.is_between_events and self._unfit < _MAX_UNFIT_MOULDS:
            self._cast = sink.mould(chunk, frames[0])
        return b"".join(frames)
