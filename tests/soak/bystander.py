"""How long another client's stream stands still during one large exchange. Times are never judged."""

import asyncio
import json
import statistics
import time
from functools import partial

from tests.soak import requests, scaling
from tests.soak.crowd import deaf_client
from tests.soak.mock import Plan
from tests.soak.rig import Report, Rig
from tests.support.asking import CHAT
from tests.support.raw import json_request

_TICKER = Plan("tick " * 20, repeats=10**6, gap=0.002)
_FLOOD = Plan(" ".join(["word" * 100] * 9), repeats=10**6)
_TRIES = 3

_LARGE = {
    "a 10 MB image": (scaling.image, 10_000_000),
    "30 MB of small messages": (scaling.messages, 325_000),
    "a 4 MB call": (scaling.call_size, 4_000_000),
}


def run(divisor=1):
    report = Report([f"{'Longest pause, ms, beside':<28}    chat responses  messages"])
    with Rig(scaling.POLICY) as rig:
        usage = rig.usage()
        asyncio.run(_measure(rig, divisor, report))
        rig.check_at_rest(usage, report)
    return report


async def _measure(rig, divisor, report):
    async with rig.session(scaling.SECONDS) as session:

        async def idle(_):
            return partial(asyncio.sleep, 1 / divisor)

        async def deaf(path):
            return partial(_never_read, rig, path, 1 / divisor)

        async def large(make, size, path):
            work = make(path, size // divisor)
            await work.store_answer(rig, session)
            if not work.went_well(*await work.send(rig, session)):
                report.faults.append(f"A large exchange on {path} failed.")
            return partial(work.send, rig, session)

        rows = {name: partial(large, *sized) for name, sized in _LARGE.items()}
        for name, prepare in {"nothing": idle, **rows, "a client that never reads": deaf}.items():
            cells = []
            for path in requests.PATHS:
                disturb = await prepare(path)
                pauses = [await _longest_pause(rig, session, disturb) for _ in range(_TRIES)]
                cells.append(f"{statistics.median(pauses) * 1e3:8.0f}")
            report.figures.append(f"{name:<28}{'  '.join(cells)}")


async def _never_read(rig, path, seconds):
    headers = [f"{name}: {value}" for name, value in _FLOOD.headers.items()]
    async with deaf_client(rig.gate, json_request(json.loads(requests.body(path)), path, headers)):
        await asyncio.sleep(seconds)


async def _longest_pause(rig, session, disturb):
    body, headers = requests.body(CHAT, model="aside"), requests.JSON | _TICKER.headers
    async with session.post(rig.gate.url + CHAT, data=body, headers=headers) as stream:
        await stream.content.readany()
        longest, last = 0, time.perf_counter()
        disturbance = asyncio.create_task(disturb())
        while not disturbance.done():
            assert await stream.content.readany(), "The bystander's stream ended."
            now = time.perf_counter()
            longest, last = max(longest, now - last), now
        await disturbance
    return longest
