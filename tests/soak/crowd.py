"""The clients and approvers of the mixed load."""

import asyncio
import json
import random
import socket
from contextlib import asynccontextmanager

import aiohttp

from tests.soak import requests
from tests.soak.rig import APPROVER
from tests.soak.seen import calls_in, frames_in
from tests.support.asking import signal_in
from tests.support.raw import json_request

_POLL_SECONDS = 0.1
_DEAF_SECONDS = 4


class Crowd:
    def __init__(self, gate, session, tasks):
        self._gate = gate
        self._session = session
        self._tasks = tasks
        self._running = {}  # By `session_id`.

    async def act_out(self, story):
        self._running[str(story.number)] = story
        try:
            if story.manner in ("never reads", "leaves mid-request"):
                await self._misbehave(story)
            else:
                await self._ask(story)
        except TimeoutError:
            story.ending = "hung"
        except aiohttp.ClientError as error:
            story.ending = f"broken ({type(error).__name__})"
        finally:
            del self._running[str(story.number)]

    async def watch_the_list(self):
        """A reply that isn't streamed can't tell of its holds, so an approver finds them in the list."""
        known = set()
        while True:
            async with self._session.get(f"{self._gate.admin_url}/api/approvals", headers=APPROVER) as answer:
                listed = (await answer.json())["data"]
            for hold in listed:
                story = self._running.get(hold["session_id"])
                if story and not story.streamed and hold["id"] not in known:
                    self._answer(story, hold["id"], hold["arguments"])
            known = {hold["id"] for hold in listed}
            await asyncio.sleep(_POLL_SECONDS)

    async def _ask(self, story):
        received = bytearray()
        patience = random.Random(story.plan.seed).random() ** 3 if story.manner == "leaves" else None
        leaving = asyncio.timeout(patience)
        try:
            async with leaving:
                await self._read(story, received)
        except TimeoutError:
            if not leaving.expired():
                raise
        if story.ending == "whole":
            frames = (
                frames_in(bytes(received))
                if received.startswith((b"data", b"event"))
                else [json.loads(received)]
            )
            error = next((frame["error"] for frame in frames if frame.get("error")), None)
            story.ending = error["code"] if error else "answered"
            story.released = calls_in(story.path, [frame for frame in frames if not frame.get("error")])

    async def _read(self, story, received):
        headers = requests.JSON | story.plan.headers
        async with self._session.post(self._gate.url + story.path, data=story.body, headers=headers) as reply:
            story.request_id = reply.headers["x-request-id"]
            read_to = 0
            async for data in reply.content.iter_any():
                received += data
                lines = bytes(received[read_to : received.rfind(b"\n") + 1])
                read_to += len(lines)
                signals = map(signal_in, frames_in(lines)) if b"tool_start" in lines else ()
                holds = [signal for signal in signals if signal and signal.get("awaiting_confirmation")]
                for hold in holds:
                    self._answer(story, hold["approval_id"], hold["arguments"])
                if holds and story.manner == "leaves its hold":
                    return reply.close()
            story.ending = "whole"
        return None

    async def _misbehave(self, story):
        headers = [f"{name}: {value}" for name, value in story.plan.headers.items()]
        request = json_request(json.loads(story.body), story.path, headers)
        async with deaf_client(self._gate, request if story.manner == "never reads" else request[:-20]):
            await asyncio.sleep(_DEAF_SECONDS if story.manner == "never reads" else 0.01)

    def _answer(self, story, approval_id, arguments):
        """In a race the caller's answers count too, though it may only deny what the operator holds."""
        answers = {
            "none": [],
            "race": [("allow", "approver"), ("deny", "approver"), ("allow", "caller"), ("deny", "caller")],
        }.get(story.answer, [(story.answer, "approver")])
        random.Random(json.dumps(arguments)).shuffle(answers)
        for decision, role in answers:
            self._tasks.create_task(self._send_answer(story, approval_id, arguments, decision, role))

    async def _send_answer(self, story, approval_id, arguments, decision, role):
        url, body, headers = f"{self._gate.admin_url}/api/approvals/{approval_id}", {}, APPROVER
        if role == "caller":
            url, body, headers = (
                f"{self._gate.url}/api/inference/tool-confirm",
                {"approval_id": approval_id},
                {},
            )
        async with self._session.post(url, json={**body, "decision": decision}, headers=headers) as answer:
            assert answer.status in (200, 403, 404), await answer.text()
            if answer.status == 200:
                story.accepted.append((approval_id, arguments, decision))
            await answer.read()


@asynccontextmanager
async def deaf_client(gate, request):
    """Sends these bytes, and reads nothing."""
    loop = asyncio.get_running_loop()
    with socket.socket() as client:
        client.setblocking(False)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        await loop.sock_connect(client, ("127.0.0.1", gate.port))
        await loop.sock_sendall(client, request)
        yield
