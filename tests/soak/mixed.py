"""Many exchanges on all three APIs, while backends, clients and the policy misbehave at random."""

import asyncio
import json
import random
import signal
import time
from collections import Counter

from tests.soak import story, verdict
from tests.soak.crowd import Crowd
from tests.soak.rig import Report, Rig

_CLIENTS = 100
_MOST_GROWTH = 1.2  # From the first round, which fills the allocator's pools, to the last.
_FILLS_THE_POOLS = 10_000  # Exchanges.
_RELOAD_EVERY = 200
_KILL_EVERY = 2500
_EXCHANGE_SECONDS = 90
_SECONDS = 3600


def run(count, *, seed=0, rounds=5):
    """Memory is read after each round. Returns the report, and how often each thing happened."""
    report, stories = Report(), [story.draw(seed, number) for number in range(count)]
    chance, size = random.Random(seed), count // rounds
    killers = set(chance.sample(range(count), 1 + count // _KILL_EVERY))
    with Rig(story.POLICIES[0]) as rig:
        usage, memory, began = rig.usage(), [rig.resident_bytes()], time.monotonic()
        for start in range(0, count, size):
            asyncio.run(_round(rig, stories[start : start + size], killers, chance))
            memory.append(rig.resident_bytes())
        report.figures.append(f"{count:,} exchanges in {time.monotonic() - began:.0f} s, seed {seed}")
        rig.check_at_rest(usage, report)
        report.figures.append(
            f"MB at the start and after each round: {', '.join(f'{m / 1e6:.0f}' for m in memory)}"
        )
        if count >= _FILLS_THE_POOLS * rounds and memory[-1] > memory[1] * _MOST_GROWTH:
            report.faults.append("Memory kept growing.")
        counts = _judge(rig, stories, report)
    counts["Upsets"]["backend killed"] = len(killers)
    for title, counted in counts.items():
        report.figures.append(f"{title}: {', '.join(f'{what} {n:,}' for what, n in counted.most_common())}")
    return report, counts


async def _round(rig, stories, killers, chance):
    waiting = iter(stories)

    async def client():
        for each in waiting:
            if each.number % _RELOAD_EVERY == 0:
                _reload(rig, chance)
            if each.number in killers:
                rig.mock.kill()
                rig.mock.start()
            await crowd.act_out(each)

    async with (
        asyncio.timeout(_SECONDS),
        rig.session(_EXCHANGE_SECONDS) as session,
        asyncio.TaskGroup() as tasks,
    ):
        crowd = Crowd(rig.gate, session, tasks)
        watcher = tasks.create_task(crowd.watch_the_list())
        await asyncio.gather(*(client() for _ in range(_CLIENTS)))
        watcher.cancel()


def _reload(rig, chance):
    draft = rig.gate.policy_file.with_suffix(".draft")
    draft.write_text(rig.policy_text(chance.choice([*story.POLICIES * 2, {"tools": "broken"}])))
    draft.replace(rig.gate.policy_file)
    rig.gate.process.send_signal(signal.SIGHUP)


def _judge(rig, stories, report):
    releases, outcomes = {}, Counter()
    with rig.gate.audit_file.open("rb") as audit:
        for line in map(json.loads, audit):
            outcomes[line["outcome"]] += 1
            if line["outcome"] == "released":
                releases[verdict.release_key(line["request_id"], line["tool_name"], line["arguments"])] = line
    faults = [(each, fault) for each in stories for fault in verdict.faults_in(each, releases)]
    report.faults += [f"{fault.capitalize()}: {each}" for each, fault in faults]
    report.figures.append(
        f"Calls that reached a client: {sum(len(each.released) for each in stories):,}. "
        f"Exchanges with one that nobody allowed: {sum(fault == verdict.UNALLOWED for _, fault in faults)}"
    )
    metrics = rig.metrics()
    upsets = Counter(f"backend {each.plan.fault}" for each in stories if each.plan.fault)
    upsets.update(f"client {each.manner}" for each in stories if each.manner != "reads")
    upsets["raced approval"] = sum(len(each.accepted) for each in stories if each.answer == "race")
    for result in ("ok", "failed"):
        upsets[f"reload {result}"] = int(metrics[f'policy_reloads_total{{result="{result}"}}'])
    return {"Upsets": upsets, "Endings": Counter(each.ending for each in stories), "Audit outcomes": outcomes}
