"""A stream of raw completions. It has no calls, but a cut one must still look cut."""

from callgate.apis import sse
from callgate.errors import stream_cut
from callgate.jsontext import JsonObject


class TextStream:
    def __init__(self, body: JsonObject) -> None:
        self._model = body.get("model", "")
        self._any_finished = False
        self.turn_ended = False
        self.turn_finished = False  # Never known: each prompt has choices of its own.

    def feed(self, name: bytes, data: bytes) -> bytes:
        if data.startswith(sse.DONE):
            self.turn_ended = True
            return b""
        chunk = sse.read_object(name, data)
        choices = chunk.get("choices")
        if isinstance(choices, list) and any(isinstance(c, dict) and c.get("finish_reason") for c in choices):
            self._any_finished = True
        return sse.frame(chunk)

    def mould(self, chunk: bytes, frame: bytes) -> None:
        """Its events take few steps as it is."""

    def heartbeat(self) -> bytes:
        choice = {"index": 0, "text": "", "finish_reason": None}
        return sse.frame(
            {"id": "", "object": "text_completion", "created": 0, "model": self._model, "choices": [choice]}
        )

    def finish(self) -> bytes:
        if not (self.turn_ended or self._any_finished):
            raise stream_cut()
        return sse.END
