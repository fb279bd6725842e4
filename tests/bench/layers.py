"""What callgate stands on, with none of its own work: `python -m tests.bench.layers LAYER PORT UPSTREAM`."""

import gc
import sys

import httpx
import uvicorn

from callgate.backends.transports import Transports


async def _body(receive):
    pieces = [await receive()]
    while pieces[-1]["more_body"]:
        pieces.append(await receive())
    return b"".join(piece["body"] for piece in pieces)


async def server(scope, receive, send):
    """uvicorn alone: it reads the request and answers by itself."""
    await _body(receive)
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
    await send({"type": "http.response.body", "body": b"{}"})


def relay(upstream):
    """uvicorn and the httpx transport, passing bytes that they don't read."""
    transport = Transports().get(tls=False, ca_file=None)
    url = httpx.URL(f"{upstream}/v1/chat/completions")

    async def app(scope, receive, send):
        response = await transport.handle_async_request(
            httpx.Request("POST", url, content=await _body(receive))
        )
        await send({"type": "http.response.start", "status": 200, "headers": []})
        if "content-length" in response.headers:
            rest = b"".join([chunk async for chunk in response.stream])
        else:
            rest = b""
            async for chunk in response.stream:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await response.stream.aclose()
        await send({"type": "http.response.body", "body": rest})

    return app


if __name__ == "__main__":
    layer, port, upstream = sys.argv[1:]
    gc.freeze()
    gc.set_threshold(50_000)
    app = server if layer == "server" else relay(upstream)
    uvicorn.run(app, port=int(port), lifespan="off", access_log=False, proxy_headers=False, log_level="error")
