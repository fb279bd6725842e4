"""Each wait has a deadline of its own."""

import json
import socket
from contextlib import ExitStack

import pytest

from tests.support.answers import STALL, Answer, stream
from tests.support.asking import CHAT, chat_body
from tests.support.raw import RawClient, json_request
from tests.support.turns import Call, Turn

CALL = Turn("Wait.", [Call("python", {"code": "print(1)"})])


def limits(**values):
    return json.dumps({"version": 1, "limits": values})


@pytest.mark.parametrize("answer", [Answer(before=[STALL]), Answer([b"{", STALL])], ids=["headers", "body"])
def test_a_silent_backend_is_a_504(serve, backend, answer):
    backend.script(answer)
    reply = serve(policy=limits(backend_silence="0.5s")).ask(chat_body(stream=False))
    assert (reply.status, reply.error["code"]) == (504, "backend_timeout")
    assert backend.requests[0].abandoned.wait(20)


def test_a_backend_that_falls_silent_ends_the_stream_in_an_error(serve, backend):
    backend.script(stream(*CALL.chat_events()[:-2], STALL))
    reply = serve(policy=limits(backend_silence="0.5s")).ask(chat_body())
    assert (reply.text, reply.error["code"], reply.calls, reply.finishes) == (
        "Wait.",
        "backend_timeout",
        [],
        [],
    )
    assert backend.requests[0].abandoned.wait(20)


def test_the_silence_limit_is_for_gaps_and_not_for_the_whole_answer(serve, backend):
    events = Turn("word " * 75).chat_events()
    backend.script(stream(*(step for event in events for step in (event, 0.02))))
    assert serve(policy=limits(backend_silence="1s")).ask(chat_body()).finishes == ["stop"]


def test_a_hold_outlasts_the_other_limits_and_ends_at_its_own(serve, backend):
    policy = """
version: 1
approvals: {timeout: 1.5s}
limits: {backend_silence: 1s, body_read: 1s, client_send: 1s}
"""
    backend.script(CALL)
    reply = serve(policy=policy).ask(chat_body(confirm_tool_calls=True))
    assert (reply.error, reply.outcomes, reply.calls, reply.finishes) == (None, ["expired"], [], ["stop"])
    assert "[callgate]" in reply.text
    assert len(backend.requests) == 1


@pytest.mark.parametrize("path", [CHAT, "/tokenize", "/api/inference/tool-confirm"])
def test_a_body_that_never_arrives_is_a_408(serve, backend, path):
    with RawClient(serve(policy=limits(body_read="0.3s")), json_request(chat_body(), path)[:-1]) as client:
        assert client.response().status == 408
        assert client.socket.recv(1) == b""
    assert backend.requests == []


@pytest.fixture
def deaf_port():
    """A port whose queue is full, so that a connection to it neither opens nor fails."""
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        for _ in range(4):
            filler = stack.enter_context(socket.socket())
            filler.setblocking(False)
            filler.connect_ex(listener.getsockname())
        yield listener.getsockname()[1]


def test_a_connection_that_never_opens_is_a_502(serve_alone, deaf_port):
    callgate = serve_alone(upstream=f"http://127.0.0.1:{deaf_port}", policy=limits(backend_connect="0.3s"))
    reply = callgate.ask(chat_body())
    assert (reply.status, reply.error["code"]) == (502, "backend_unavailable")
