"""A backend for many requests at once. Each request says in a header how it is to be answered.

`python -m tests.soak.mock FD` serves on a listening socket that it inherits.
"""

import asyncio
import json
import random
import socket
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from aiohttp import web

from tests.support.asking import CHAT, MESSAGES, RESPONSES
from tests.support.turns import Call, Turn

PLAN = "x-plan"
FAULTS = ("cut", "stall", "garbage", "error event", "error status", "no answer")

_CALL_ID = "call_of_the_soak"
_NAMES = {CHAT: "chat", RESPONSES: "responses", MESSAGES: "messages"}
_GARBAGE = (b"{", b"[]", b"null", b'"text"', b"\xff\xfe\x00", b'{"type":"', b"<html>502</html>", b"[" * 2000)
_FOR_EVER_SECONDS = 600


@dataclass
class Plan:
    text: str = "Let me see."
    calls: list = field(default_factory=list)  # Of (name, arguments).
    fault: str | None = None  # One of FAULTS. It strikes before the turn has finished.
    seed: int = 0
    repeats: int = 1  # Of a stream's middle event: a word of a long text, or a fragment of a long call.
    gap: float = 0  # Seconds between those.

    @property
    def headers(self):
        return {PLAN: json.dumps(asdict(self))}

    def pieces(self, path, streamed):
        calls = [Call(*call, f"{_CALL_ID}_{number}") for number, call in enumerate(self.calls)]
        turn = Turn(self.text, calls)
        if streamed:
            return getattr(turn, f"{_NAMES[path]}_events")()
        return [json.dumps(getattr(turn, _NAMES[path])()).encode()]


class Mock:
    def __init__(self):
        self._stored = b""

    async def store(self, request):
        """The answer to requests with no plan. It is made beforehand, so that it is no part of a timing."""
        self._stored = await request.read()
        return web.Response()

    async def answer(self, request):
        body = await request.read()
        streamed = b'"stream":true' in body or b'"stream": true' in body
        response = web.StreamResponse()
        response.content_type = "text/event-stream" if streamed else "application/json"
        with suppress(ConnectionError):
            if PLAN not in request.headers:
                await response.prepare(request)
                await response.write(self._stored)
                return response
            is_follow_up = _CALL_ID.encode() in body
            plan = Plan("Then I won't.") if is_follow_up else Plan(**json.loads(request.headers[PLAN]))
            play = _play_fault if plan.fault else _play
            await play(plan, plan.pieces(request.path, streamed), request, response)
        return response


async def _play(plan, pieces, request, response):
    await response.prepare(request)
    middle = len(pieces) // 2
    await response.write(b"".join(pieces[:middle]))
    for _ in range(plan.repeats):
        await response.write(pieces[middle])
        await asyncio.sleep(plan.gap)
    await response.write(b"".join(pieces[middle + 1 :]))


async def _play_fault(plan, pieces, request, response):
    chance = random.Random(plan.seed)
    error = json.dumps({"type": "error", "error": {"message": "Out of memory.", "type": "server_error"}})
    if plan.fault == "no answer":
        return request.transport.abort()
    if plan.fault == "error status":
        response.set_status(chance.choice([400, 429, 503]))
    await response.prepare(request)
    if plan.fault == "error status":
        return await response.write(chance.choice([error.encode(), *_GARBAGE]))
    # The last two events are the finish and the end marker.
    count = chance.randrange(max(len(pieces) - 1, 1))
    await response.write(b"".join(pieces[:count]))
    if plan.fault in ("garbage", "error event"):
        bad = error.encode() if plan.fault == "error event" else chance.choice(_GARBAGE)
        return await response.write(b"data: %b\n\n" % bad + b"".join(pieces[count:]))
    await response.write(pieces[count][: chance.randrange(len(pieces[count]) - 2)])
    if plan.fault == "stall":
        await asyncio.sleep(_FOR_EVER_SECONDS)
    return request.transport.close()


def serve(descriptor):
    mock = Mock()
    app = web.Application(client_max_size=2**30)
    app.add_routes([web.put("/stored", mock.store), *(web.post(path, mock.answer) for path in _NAMES)])
    listener = socket.socket(fileno=descriptor)
    web.run_app(app, sock=listener, backlog=4096, handler_cancellation=True, print=None, access_log=None)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
