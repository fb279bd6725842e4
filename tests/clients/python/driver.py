"""Runs a client's conversations at once. Jobs come as JSON on stdin; reports are the last line of stdout."""

import asyncio
import json
import sys
from dataclasses import dataclass, field

QUESTION = "Print a number."
SCHEMA = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}


@dataclass
class Job:
    url: str
    api: str
    stream: bool
    model: str
    flags: dict
    ran: list = field(default_factory=list)
    frames: list = field(default_factory=list)  # Raw chunks or events, where the client shows them.

    def python(self, code: str) -> str:
        """Run Python code."""
        self.ran.append(code)
        return f"Pretended to run {code}"


def drive(converse):
    """`await converse(job)` gives the model's last words."""

    async def report(job):
        try:
            ending = {"text": await converse(job)}
        except Exception as error:
            ending = {"error": repr(error)}
        return {"ran": job.ran, "frames": job.frames, **ending}

    async def report_all():
        return await asyncio.gather(*(report(Job(**fields)) for fields in json.load(sys.stdin)))

    print(json.dumps(asyncio.run(report_all())))
