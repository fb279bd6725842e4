"""One port, served by uvicorn."""

import asyncio
import logging
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from callgate.errors import SetupError
from callgate.server.http_protocol import DeclinesUpgrades

_BACKLOG = 4096
# Longer than an ingress keeps an idle connection (60 s for nginx and most clouds), so that it closes first.
_KEEP_ALIVE_SECONDS = 75


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn would stop both ports at once, before any hold has ended.


class Listener:
    def __init__(self, host: str, port: int, flag: str) -> None:
        try:
            family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            self._socket = socket.create_server(
                address, family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
            )
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise SetupError(
                f"Can't listen on {host}, port {port}: {reason}. Choose another with {flag}."
            ) from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"

    def close(self) -> None:
        self._socket.close()

    async def start(self, app: ASGIApp, stalled_seconds: float) -> None:
        if sys.platform == "linux":
            # Closing waits for unsent bytes, so only the kernel can drop a client that never reads.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(stalled_seconds * 1000))
        config = uvicorn.Config(
            app,
            interface="asgi3",
            http=DeclinesUpgrades,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        logging.getLogger("uvicorn.error").addFilter(_is_news)
        self._server = _Server(config)
        self._serving = asyncio.create_task(self._server.serve([self._socket]))
        while not self._server.started and not self._serving.done():  # noqa: ASYNC110  (uvicorn has no event)
            await asyncio.sleep(0)

    async def stop(self, grace_seconds: float) -> bool:
        """Accept no more, and wait this long for the requests that are running. True if all have ended."""
        self._server.should_exit = True
        done, _ = await asyncio.wait([self._serving], timeout=grace_seconds)
        return bool(done)

    async def abort(self) -> None:
        state = self._server.server_state
        for connection in list(state.connections):
            connection.transport.abort()
        await self.stop(1)


def _is_news(record: logging.LogRecord) -> bool:
    """A response is left unfinished on purpose when its backend fails or its client stalls."""
    return "without completing response" not in str(record.msg)
