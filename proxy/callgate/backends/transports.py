"""The connection pools. httpx's API runs on aiohttp here, at a fifth of the CPU of its own transport."""

import ssl

import httpx
from httpx_aiohttp import AiohttpTransport

from callgate.errors import SetupError

# No cap, since admission is limited at the door. Backends close idle connections after 5 s: we go first.
_POOL = httpx.Limits(max_connections=None, keepalive_expiry=2)


class Transports:
    """One pool for each set of trusted certificates. No cookies, redirects, retries or proxy variables."""

    def __init__(self) -> None:
        self._pools: dict[tuple[bool, str | None], httpx.AsyncBaseTransport] = {}

    def get(self, *, tls: bool, ca_file: str | None) -> httpx.AsyncBaseTransport:
        if (tls, ca_file) not in self._pools:
            self._pools[tls, ca_file] = self._make(tls, ca_file)
        return self._pools[tls, ca_file]

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()

    def _make(self, tls: bool, ca_file: str | None) -> httpx.AsyncBaseTransport:
        try:
            if ca_file:
                trust = ssl.create_default_context(cafile=ca_file)
            elif tls:
                trust = httpx.create_ssl_context()
            else:
                trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Never used, so no certificates are loaded.
        except OSError as error:
            raise SetupError(
                f"The certificates in {ca_file or 'SSL_CERT_FILE'} can't be loaded: {error}"
            ) from None
        return AiohttpTransport(verify=trust, limits=_POOL)
