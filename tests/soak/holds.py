"""Many calls held at once: what each costs, and that each goes to its own client when it is allowed."""

import asyncio
import random

from tests.soak import requests
from tests.soak.mock import Plan
from tests.soak.rig import APPROVER, Report, Rig
from tests.soak.seen import calls_in, frames_in
from tests.support.asking import signal_in

MOST_BYTES_A_HOLD = 50_000  # Beyond its request's body.

_POLICY = {"tools": {"default": "ask"}, "approvals": {"timeout": "20m"}}
_AT_A_TIME = 20  # That are on their way to a hold, or from it.
_SECONDS = 1200


class Client:
    def __init__(self, number, path):
        self.path = path
        self.call = ("python", {"code": f"print({number})"})
        self._received = b""

    async def get_held(self, session, url, body):
        headers = requests.JSON | Plan(calls=[self.call]).headers
        self._response = await session.post(url + self.path, data=body, headers=headers)
        async for data in self._response.content.iter_any():
            self._received += data
            if hold := next(filter(None, map(signal_in, frames_in(self._received))), None):
                self._approval_id = hold["approval_id"]
                return
        raise AssertionError(f"Not held: {self._received}")

    async def get_released(self, session, admin_url):
        """True if the call came only after its own approval, and is the one that was made for this client."""
        self._received += self._response.content.read_nowait()
        early = calls_in(self.path, frames_in(self._received))
        url = f"{admin_url}/api/approvals/{self._approval_id}"
        async with session.post(url, json={"decision": "allow"}, headers=APPROVER) as answer:
            answer.raise_for_status()
        self._received += await self._response.content.read()
        return not early and calls_in(self.path, frames_in(self._received)) == [self.call]


def run(count, *, messages=1, characters=20):
    """Hold `count` calls, of requests with so many messages of so many characters."""
    report = Report()
    conversation = requests.conversation(messages, characters)
    bodies = {path: requests.body(path, conversation) for path in requests.PATHS}
    size = sum(map(len, bodies.values())) / len(bodies)
    with Rig(_POLICY) as rig:
        usage = rig.usage()
        asyncio.run(_hold_and_release(rig, len(bodies), bodies))  # Whatever is made on first use.
        before, began = rig.resident_bytes(), rig.cpu_seconds()
        held, most, right = asyncio.run(_hold_and_release(rig, count, bodies))
        beyond, cpu = (most - before) / count - size, rig.cpu_seconds() - began
        report.figures += [
            f"{held:,} holds of {size / 1e3:.1f} kB requests: {beyond / 1e3:.1f} kB each beyond the body, "
            f"{most / 1e6:.0f} MB in all",
            f"{right:,} released to the right client, at {cpu / count * 1e3:.1f} ms of CPU each",
        ]
        if not held == right == count:
            report.faults.append(f"Of {count} calls, {held} were held and {right} rightly released.")
        if beyond > MOST_BYTES_A_HOLD:
            report.faults.append(f"A hold takes {beyond:.0f} bytes beyond its body.")
        rig.check_at_rest(usage, report)
    return report


async def _hold_and_release(rig, count, bodies):
    clients = [Client(number, requests.PATHS[number % 3]) for number in range(count)]
    async with rig.session(_SECONDS) as session:
        await _each(clients, lambda client: client.get_held(session, rig.gate.url, bodies[client.path]))
        held, most = rig.usage().holds, rig.resident_bytes()
        random.Random(0).shuffle(clients)
        right = await _each(clients, lambda client: client.get_released(session, rig.gate.admin_url))
    return held, most, sum(right)


async def _each(clients, step):
    waiting, results = iter(clients), []

    async def work():
        for client in waiting:
            results.append(await step(client))

    await asyncio.gather(*(work() for _ in range(_AT_A_TIME)))
    return results
