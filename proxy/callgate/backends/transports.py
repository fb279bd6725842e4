"""The connection pools. httpx's API runs on aiohttp here, at a fifth of the CPU of its own transport."""

import ssl
from typing import Any

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from callgate.errors import SetupError

_IDLE_SECONDS = 2  # Backends close an idle connection after 5 s: we go first.


class Transports:
    """Pools, by the certificates that they trust. No cookies, redirects, retries or proxy variables."""

    def __init__(self) -> None:
        self._pools: dict[tuple[bool, str | None, bool], httpx.AsyncBaseTransport] = {}

    def get(self, *, tls: bool, ca_file: str | None, reuse: bool = True) -> httpx.AsyncBaseTransport:
        """Without `reuse`, each connection carries one request, whatever the backend promises."""
        if (tls, ca_file, reuse) not in self._pools:
            self._pools[tls, ca_file, reuse] = self._make(_trust(tls, ca_file), reuse)
        return self._pools[tls, ca_file, reuse]

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()

    def _make(self, trust: ssl.SSLContext, reuse: bool) -> httpx.AsyncBaseTransport:
        def session() -> aiohttp.ClientSession:
            lifetime: dict[str, Any] = (
                {"keepalive_timeout": _IDLE_SECONDS} if reuse else {"force_close": True}
            )
            # No cap on connections: requests are limited at the door.
            connector = aiohttp.TCPConnector(limit=0, ssl=trust, **lifetime)
            return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())

        return AiohttpTransport(verify=trust, client=session)


def _trust(tls: bool, ca_file: str | None) -> ssl.SSLContext:
    if not tls:
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Never used, so no certificates are loaded.
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
    except OSError as error:
        raise SetupError(
            f"The certificates in {ca_file or 'SSL_CERT_FILE'} can't be loaded: {error}"
        ) from None
