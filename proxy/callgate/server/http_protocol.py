"""uvicorn's HTTP/1.1, mended for clients that offer an upgrade."""

from typing import cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class DeclinesUpgrades(HttpToolsProtocol):
    """Java's client and `curl --http2` offer HTTP/2 with a POST, and the parser then skips the body.

    A server may ignore the offer (RFC 9110, 7.8), so the request is parsed again without it.
    """

    _plain_head: bytes | None = None

    def on_headers_complete(self) -> None:
        method = self.parser.get_method()
        if not self.parser.should_upgrade() or method == b"CONNECT":
            return super().on_headers_complete()
        headers = b"".join(b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self._plain_head = b"%b %b HTTP/1.1\r\n%b\r\n" % (method, self.url, headers)
        return None

    def on_message_complete(self) -> None:
        if self._plain_head is None:
            super().on_message_complete()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while data:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserError:
                return self.send_400_response("Invalid HTTP request received.")
            except httptools.HttpParserUpgrade as upgrade:
                if self._plain_head is None:
                    return None
                data, self._plain_head = self._plain_head + data[cast("int", upgrade.args[0]) :], None
                self.parser = httptools.HttpRequestParser(self)
        return None
