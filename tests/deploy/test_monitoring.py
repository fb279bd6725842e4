"""What a kubelet and Prometheus see of a backend that is loading, busy or gone, and of a hold."""

import re
import threading
from dataclasses import replace

import pytest

from tests.deploy.cluster import ROOT
from tests.support.answers import whole
from tests.support.asking import chat_body, read_until_held
from tests.support.turns import Call, Turn
from tests.support.waiting import eventually

LOADING = whole({"error": {"code": 503, "message": "Loading model", "type": "unavailable_error"}}, 503)
HEALTHY = whole({"status": "ok"})


def readiness(callgate):
    return callgate.admin.get("/readyz").status_code


def health_checks(backend):
    return sum(lookup.path == "/health" for lookup in backend.lookups)


def test_readiness_follows_the_backend_and_liveness_does_not(serve_alone, new_backend):
    backend = new_backend()
    backend.pages["/health"] = LOADING
    callgate = serve_alone("--kind", "llama.cpp", upstream=backend)
    eventually(lambda: readiness(callgate) == 503)
    backend.pages["/health"] = HEALTHY
    eventually(lambda: readiness(callgate) == 200)
    backend.close()
    eventually(lambda: readiness(callgate) == 503)
    assert callgate.admin.get("/healthz").status_code == 200


@pytest.mark.parametrize(
    ("last_answer", "status"), [(HEALTHY, 200), (LOADING, 503)], ids=["ready", "loading"]
)
def test_while_a_backend_is_slow_its_last_answer_stands(serve_alone, new_backend, last_answer, status):
    backend, answer_now = new_backend(), threading.Event()
    backend.pages["/health"] = last_answer
    callgate = serve_alone("--kind", "llama.cpp", upstream=backend)
    eventually(lambda: readiness(callgate) == status and health_checks(backend) > 2)
    backend.pages["/health"] = replace(HEALTHY, before=[answer_now])
    asked = health_checks(backend)
    eventually(lambda: readiness(callgate) and health_checks(backend) > asked)
    assert [readiness(callgate) for _ in range(3)] == [status] * 3
    assert health_checks(backend) == asked + 1  # Probes don't pile up on a busy server.
    answer_now.set()
    eventually(lambda: readiness(callgate) == 200)


def test_the_gauges_follow_a_hold(callgate, backend):
    def gauges():
        text = callgate.admin.get("/metrics").text
        return re.findall(r"^callgate_(?:pending_approvals|requests_in_flight) (.*)", text, re.MULTILINE)

    backend.script(Turn(calls=[Call("python", {"code": "1"})]))
    with callgate.stream(chat_body(confirm_tool_calls=True)) as frames:
        read_until_held(frames)
        assert gauges() == ["1.0", "1.0"]
    eventually(lambda: gauges() == ["0.0", "0.0"])


def test_the_docs_list_every_metric_and_no_other(callgate):
    served = re.findall(r"^# TYPE (callgate_\w+) (\w+)", callgate.admin.get("/metrics").text, re.MULTILINE)
    rows = re.findall(
        r"^\| `(callgate_\w+)` \| (\w+) \|", (ROOT / "docs/deploy.md").read_text(), re.MULTILINE
    )
    assert set(rows) == {(name, sort) for name, sort in served if not name.startswith("callgate_process_")}
