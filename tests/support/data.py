"""The recordings and cases in tests/data."""

import json
from pathlib import Path

DATA = Path(__file__).parents[1] / "data"
RECORDINGS = DATA / "recordings"


def cases(name):
    """The lines of `cases/<name>.jsonl`."""
    return [json.loads(line) for line in (DATA / "cases" / f"{name}.jsonl").read_bytes().splitlines()]


def recording(file_name):
    return (RECORDINGS / file_name).read_bytes()


def recorded_request(name):
    return json.loads(recording(f"{name}.request.json"))
