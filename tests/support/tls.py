"""A throwaway certificate for 127.0.0.1."""

import ssl
from pathlib import Path

import trustme


class Certificate:
    """`ca_file` holds the authority that a client must trust."""

    def __init__(self, folder: Path, name="127.0.0.1"):
        authority = trustme.CA()
        self._leaf = authority.issue_cert(name)
        self.ca_file = folder / f"ca-{id(self)}.pem"
        authority.cert_pem.write_to_path(self.ca_file)

    def server_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._leaf.configure_cert(context)
        return context
