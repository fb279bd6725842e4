"""A stream of raw completions. It has no calls, but a cut one must still look cut."""

from callgate.apis import sse
from callgate.errors import stream_cut


class TextStream:
    def __init__(self) -> None:
        self.turn_ended = False
        self._finished = False

    def feed(self, name: bytes, data: bytes) -> bytes:
        if data.startswith(sse.DONE):
            self.turn_ended = True
            return b""
        chunk = sse.read_object(name, data)
        choices = chunk.get("choices")
        if isinstance(choices, list) and any(isinstance(c, dict) and c.get("finish_reason") for c in choices):
            self._finished = True
        return sse.frame(chunk)

    def finish(self) -> bytes:
        if not (self.turn_ended or self._finished):
            raise stream_cut()
        return sse.END
