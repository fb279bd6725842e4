"""One exchange of the mixed load: what is drawn for it, and what came of it."""

import random
from dataclasses import dataclass, field

from tests.soak import requests
from tests.soak.mock import FAULTS, Plan

# Each call's arguments start with its verb, and end with the number of its exchange and its place there.
_CALLS = {
    ("weather", "city", "Oslo"): 8,  # Allowed by one policy, and asked about by the other.
    ("terminal", "command", "ls"): 8,  # Allowed.
    ("python", "code", "print"): 5,  # Asked about.
    ("terminal", "command", "git push"): 2,  # Asked about by one policy, and denied by the other.
    ("terminal", "command", "rm"): 2,  # Denied.
    ("terminal", "line", "ls"): 1,  # Invalid.
    ("undeclared", "x", "y"): 1,
}
_BACKEND_FAULTS = {None: 90, **dict.fromkeys(FAULTS, 2), "stall": 0.5}
_MANNERS = {"reads": 92, "leaves": 4, "leaves its hold": 3, "leaves mid-request": 0.7, "never reads": 0.3}
_ANSWERS = {"allow": 55, "deny": 10, "race": 33, "none": 2}

_RULES = [
    {"name": "look", "decision": "allow", "command": "ls"},
    {"name": "delete", "decision": "deny", "command": "rm"},
]
_TIMES = {
    "approvals": {"timeout": "3s", "heartbeat": "0.5s"},
    "limits": {"backend_silence": "2s", "client_send": "1s"},
}
POLICIES = [
    {"tools": {"default": "allow", "code_default": "ask", "rules": _RULES}, **_TIMES},
    {"tools": {"default": "ask", "rules": [*_RULES, {"decision": "deny", "command": "git push"}]}, **_TIMES},
]


@dataclass(slots=True)
class Story:
    number: int
    path: str
    streamed: bool
    flagged: bool  # With `confirm_tool_calls`.
    manner: str  # The client's.
    answer: str  # What approvers do about its holds.
    plan: Plan
    request_id: str | None = None
    ending: str = "left"
    released: list = field(default_factory=list)
    accepted: list = field(default_factory=list)  # (approval id, arguments, decision) of each 200.

    @property
    def body(self):
        flags = {"confirm_tool_calls": True} if self.flagged else {}
        return requests.body(self.path, stream=self.streamed, session_id=str(self.number), **flags)


def draw(seed, number):
    chance = random.Random(f"{seed} {number}")
    calls = [
        (name, {argument: f"{verb} {number}.{place}"})
        for place in range(chance.choice([0, 1, 1, 1, 2, 3]))
        for name, argument, verb in [_one_of(_CALLS, chance)]
    ]
    plan = Plan(calls=calls, fault=_one_of(_BACKEND_FAULTS, chance), seed=chance.getrandbits(32))
    manner = _one_of(_MANNERS, chance)
    if manner == "never reads":
        plan = Plan(" ".join(["word" * 100] * 9), repeats=100_000)
    streamed = manner in ("never reads", "leaves its hold") or chance.random() < 0.7
    flagged = streamed and chance.random() < 0.2
    return Story(
        number, chance.choice(requests.PATHS), streamed, flagged, manner, _one_of(_ANSWERS, chance), plan
    )


def _one_of(weights, chance):
    return chance.choices(list(weights), list(weights.values()))[0]
