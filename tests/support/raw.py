"""A client that sends exactly the bytes that it is given."""

import json
import socket
from contextlib import suppress
from http.client import HTTPResponse

from tests.support.asking import CHAT


def request_head(method, target, headers=()):
    lines = [f"{method} {target} HTTP/1.1", "Host: 127.0.0.1", *headers, "", ""]
    return "\r\n".join(lines).encode()


def json_request(body, target=CHAT, headers=(), method="POST"):
    content = json.dumps(body).encode()
    framing = ["Content-Type: application/json", f"Content-Length: {len(content)}"]
    return request_head(method, target, [*framing, *headers]) + content


class RawClient:
    def __init__(self, callgate, data=b""):
        self.socket = socket.create_connection(("127.0.0.1", callgate.port), timeout=30)
        self.send(data)

    def send(self, data):
        with suppress(ConnectionError):  # A refusal may come before the request's end.
            self.socket.sendall(data)

    def response(self):
        """An `http.client` response, with the whole body in `content`."""
        with HTTPResponse(self.socket) as response:
            response.begin()
            response.content = response.read()
        return response

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()


def exchange(callgate, data):
    with RawClient(callgate, data) as client:
        return client.response()
