"""The client's side of a stream: blocks numbered from 0, each stopped before the next one starts."""

from callgate import jsontext
from callgate.apis.messages.blocks import words_of
from callgate.apis.sse import named_frame, pieces
from callgate.calls import parse_arguments
from callgate.errors import unreadable_answer
from callgate.jsontext import JsonObject

PROSE = ("text", "thinking")

DELTA_FRAME = b"event: content_block_delta\ndata: %b\n\n"

_START = b'event: content_block_start\ndata: {"type":"content_block_start","index":%d,"content_block":%b}\n\n'
_DELTA = DELTA_FRAME % b'{"type":"content_block_delta","index":%d,"delta":%b}'
_STOP = b'event: content_block_stop\ndata: {"type":"content_block_stop","index":%d}\n\n'


class Block:
    """A block that isn't a call, put together as it is relayed, since a follow-up needs it whole."""

    __slots__ = ("fields", "half", "incomplete", "index", "pieces", "start", "type")

    def __init__(self, start: JsonObject) -> None:
        self.type: str = start["type"]
        self.start = start  # As the client gets it.
        self.fields: JsonObject = {}  # What deltas have set since.
        self.pieces: list[str] = []  # Of its words, or of the JSON of a provider's own call.
        self.half = ""  # The first half of a surrogate pair, until the second arrives.
        self.index: int | None = None  # The client's number for it, once it has started.
        self.incomplete = False
        if self.type in PROSE:
            words_of(start)
            self.start = {**start, self.type: ""}
        if self.type == "thinking":
            self.start["signature"] = start.get("signature") or ""

    def whole(self) -> JsonObject:
        block, text = self.start | self.fields, jsontext.pair_surrogates("".join(self.pieces))
        if self.type in PROSE:
            block[self.type] = text
        elif text:
            try:
                block["input"] = parse_arguments(text)[0]
            except ValueError:
                block["input"] = {}
        return block


class BlockWriter:
    __slots__ = ("_count", "open")

    def __init__(self) -> None:
        self.open: Block | None = None
        self._count = 0

    def enter(self, block: Block) -> bytes:
        """Make `block` the open one. Words that resume after another block go on in a new block."""
        if block is self.open:
            return b""
        if block.index is not None and block.type not in PROSE:
            raise unreadable_answer("a block goes on after it has ended")
        stop = self.close()
        self.open, block.index = block, self._count
        self._count += 1
        return stop + _START % (block.index, jsontext.dumps(block.start))

    def close(self) -> bytes:
        block, self.open = self.open, None
        if block is None:
            return b""
        if block.incomplete:  # The client drops such a block, and the next one takes its number.
            self._count -= 1
            return named_frame({"type": "content_block_stop", "index": self._count, "incomplete": True})
        return _STOP % (self._count - 1)

    def write_whole(self, start: JsonObject, delta_type: str, key: str, text: str) -> bytes:
        frames = [self.close(), _START % (self._count, jsontext.dumps(start))]
        for piece in pieces(text):
            frames.append(_DELTA % (self._count, jsontext.dumps({"type": delta_type, key: piece})))
        frames.append(_STOP % self._count)
        self._count += 1
        return b"".join(frames)
