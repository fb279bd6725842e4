"""A backend's response, whose body is still to come."""

from collections.abc import AsyncGenerator, AsyncIterator

import httpx

from callgate.backends.headers import Headers


class Response:
    """Whoever gets one closes it."""

    __slots__ = ("_body", "_response", "_stream", "content_type", "headers", "is_compressed", "status")

    def __init__(self, response: httpx.Response) -> None:
        self._response = response
        self._stream: httpx.AsyncByteStream = response.stream  # type: ignore[assignment]
        self._body: AsyncGenerator[bytes] | None = None
        self.status = response.status_code
        # Read once, as bytes: each look-up in httpx's own headers costs microseconds.
        self.headers: Headers = [(name.lower(), value) for name, value in response.headers.raw]
        by_name = dict(self.headers)
        self.content_type = by_name.get(b"content-type", b"")
        self.is_compressed = b"content-encoding" in by_name

    def chunks(self, *, raw: bool = False) -> AsyncIterator[bytes]:
        """The body as it arrives. httpx's decoders are used only if the backend compressed it unasked."""
        body = self._response.aiter_bytes() if self.is_compressed and not raw else aiter(self._stream)
        self._body = body  # type: ignore[assignment]
        return body

    async def close(self) -> None:
        """Drops the connection if the body is unfinished, which is what frees the backend's slot."""
        try:
            await self._stream.aclose()
            if self._body:
                await self._body.aclose()
        except Exception:  # How the connection ended is of no more use to anyone.
            return
