"""Each recorded request gets its answer from the running proxy, and no refused one reaches the backend."""

import shutil

import pytest

from tests.support import data, parts
from tests.support.asking import CHAT, chat_body
from tests.support.turns import Turn

CASES = data.cases("requests")
CLIENT_REQUESTS = data.cases("client-requests")


@pytest.fixture(autouse=True)
def answering(backend):
    backend.always(Turn("At noon."))


def policy(profile, *, server_tools=False):
    text = f"version: 1\nrequests: {{profile: {profile}}}\n"
    if server_tools:
        parts.require(shutil.which("bwrap"), "bubblewrap isn't on PATH: `apt-get install bubblewrap`")
        text += "server_tools: {builtin: [python, terminal]}\n"
    return text


@pytest.mark.parametrize("profile", ["standard", "strict"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_a_case_gets_its_answer(serve, backend, case, profile):
    callgate = serve(policy=policy(profile, server_tools="needs" in case))
    reply = callgate.ask(case["body"], case["path"])
    if case[profile] == "ok":
        assert (reply.status, reply.error, len(backend.requests)) == (200, None, 1)
        return
    assert (reply.status, reply.error["code"], backend.requests) == (400, case[profile], [])
    assert reply.error["detail"].get("fields") == case.get("fields")
    assert reply.error["param"] and reply.error["param"] == case.get("param", reply.error["param"])
    assert reply.error["detail"]["request_id"] == reply.headers["x-request-id"]


@pytest.mark.parametrize("case", [case for case in CASES if "needs" in case], ids=lambda case: case["id"])
def test_server_tools_are_off_until_the_operator_turns_them_on(serve, backend, case):
    reply = serve(policy=policy("standard")).ask(case["body"], case["path"])
    assert (reply.status, reply.error["code"], backend.requests) == (400, "server_tools_disabled", [])


@pytest.mark.parametrize("case", CLIENT_REQUESTS, ids=lambda case: f"{case['client']} {case['idiom']}")
def test_what_a_real_client_sent_is_accepted(serve, backend, case):
    reply = serve(policy=policy("standard")).ask(case["body"], case["path"])
    assert (reply.status, reply.error) == (200, None)
    [request] = backend.requests
    if case["path"] == CHAT:
        [call] = request.json["messages"][1]["tool_calls"]
        assert call.keys() <= {"id", "type", "function", "index"}
        assert call["function"].keys() == {"name", "arguments"}


def test_ignored_hints_are_named_in_a_header(serve):
    reply = serve(policy=policy("standard")).ask(
        chat_body(store=True, reasoning_effort="high", thread_id="t")
    )
    assert reply.headers["x-callgate-ignored"] == "store, reasoning_effort, thread_id"
