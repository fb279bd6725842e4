"""A short cut for tokens, which are nearly all of a stream's events.

One text event differs from the one before it in its text alone. So once an event has been through every step,
bytes that are the same around one JSON string are known to mean the same, and need none of those steps.
"""

from typing import Self

import orjson


class Mould:
    """An event as it came and as it was relayed, each with a hole for its text."""

    __slots__ = ("_after", "_before", "_head", "_hole", "_tail", "_texts")

    def __init__(self, chunk: list[bytes], frame: list[bytes], texts: list[str]) -> None:
        head, tail = chunk
        self._head, self._tail = head + b'"', b'"' + tail
        self._hole = slice(len(head), -len(tail))
        self._before, self._after = frame
        self._texts = texts

    @classmethod
    def of(cls, chunk: bytes, frame: bytes, texts: list[str]) -> Self | None:
        """`chunk` is one whole event, which added the last of `texts`, gave `frame`, and did nothing else."""
        # With no escape anywhere, the text stands there as it is; if only once, that is its place.
        if b"\\" in chunk or b"\\" in frame:
            return None
        quoted = b'"%b"' % texts[-1].encode()
        around = [chunk.split(quoted), frame.split(quoted)]
        # A text such as `,` or `:` would be mistaken for the punctuation between two other strings.
        if len(around[0]) != 2 or len(around[1]) != 2 or not texts[-1].strip(" ,:[]{}"):
            return None
        return cls(around[0], around[1], texts)

    def cast(self, chunk: bytes) -> bytes | None:
        """What to relay for these bytes, or None if they are anything but one more such event."""
        if not (chunk.startswith(self._head) and chunk.endswith(self._tail)):
            return None
        quoted = chunk[self._hole]
        try:
            self._texts.append(orjson.loads(quoted))  # It starts with a quote, so it is a string or an error.
        except orjson.JSONDecodeError:
            return None
        return self._before + quoted + self._after
