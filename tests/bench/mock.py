"""A backend that costs next to nothing. It gives every POST the answer last sent to POST /script."""

import asyncio
import json
import sys

import httptools
import uvloop

_HEAD = b"HTTP/1.1 200 OK\r\nServer: llama.cpp\r\nContent-Type: %b\r\n%b\r\n\r\n"


def _whole(body):
    return _HEAD % (b"application/json", b"Content-Length: %d" % len(body)) + body


class Script:
    """`steps` are written one by one, `gap` seconds apart."""

    def __init__(self):
        self.load({"whole": "{}"})

    def load(self, script):
        self.gap = script.get("gap", 0)
        if "whole" in script:
            self.steps = [_whole(script["whole"].encode())]
            return
        steps = [b"%x\r\n%b\r\n" % (len(piece), piece) for piece in map(str.encode, script["pieces"])]
        steps[0] = _HEAD % (b"text/event-stream", b"Transfer-Encoding: chunked") + steps[0]
        steps[-1] += b"0\r\n\r\n"
        self.steps = steps if self.gap else [b"".join(steps)]


class Connection(asyncio.Protocol):
    def __init__(self, script):
        self._script = script
        self._parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_url(self, url):
        self._new_script = bytearray() if url == b"/script" else None

    def on_body(self, body):
        if self._new_script is not None:
            self._new_script += body

    def on_message_complete(self):
        if self._new_script is not None:
            self._script.load(json.loads(self._new_script))
        if self._new_script is not None or self._parser.get_method() == b"GET":
            self._transport.write(_whole(b'{"status":"ok","data":[]}'))
        else:
            self._play(self._script.steps, 0, self._parser.should_keep_alive())

    def _play(self, steps, position, keep_alive):
        if self._transport.is_closing():
            return
        self._transport.write(steps[position])
        if position + 1 < len(steps):
            asyncio.get_running_loop().call_later(
                self._script.gap, self._play, steps, position + 1, keep_alive
            )
        elif not keep_alive:
            self._transport.close()


async def serve(port):
    script = Script()
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(script), "127.0.0.1", port, backlog=4096
    )
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
