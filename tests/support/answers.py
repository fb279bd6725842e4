"""What a scripted backend puts on the wire, down to the byte."""

import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field

STALL = float("inf")
"""A step that sends nothing more, until the peer leaves."""

CUT = object()
"""A step that closes the socket, leaving the body unfinished."""


@dataclass
class Answer:
    """A response. `body` is bytes, or steps that go out as a chunked body.

    A step is bytes (one chunk), seconds to pause, a `threading.Event` to wait for, STALL or CUT.
    `before` holds steps that come ahead of the headers. Bytes there go out as they are, so
    `Answer(before=[wire_bytes, CUT])` replays a whole exchange.
    """

    body: bytes | Iterable = b""
    status: int = 200
    content_type: str | None = "application/json"
    headers: dict[str, str] = field(default_factory=dict)
    before: Iterable = ()
    close: bool = False  # Drop the socket afterwards with no warning, as llama-server does after a stream.


def whole(value, status=200, **options):
    """A JSON answer."""
    return Answer(json.dumps(value).encode(), status, **options)


def stream(*steps, **options):
    """An event stream made of these steps."""
    return Answer(steps, content_type="text/event-stream", **options)


def event(value, name=None):
    """One server-sent event. A string is sent as it is: `event("[DONE]")`."""
    data = value if isinstance(value, str) else json.dumps(value)
    return (f"event: {name}\n" if name else "").encode() + f"data: {data}\n\n".encode()


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def gzipped_stream(*steps):
    """An event stream that is compressed whatever the request asked for, and flushed at each piece."""
    packer = zlib.compressobj(wbits=31)
    packed = [
        packer.compress(step) + packer.flush(zlib.Z_SYNC_FLUSH) if isinstance(step, bytes) else step
        for step in steps
    ]
    return stream(*packed, packer.flush(), headers={"Content-Encoding": "gzip"})
