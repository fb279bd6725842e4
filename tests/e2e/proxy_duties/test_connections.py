"""Pools, retries and admission."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.answers import CUT, STALL, Answer, stream, whole
from tests.support.asking import Reply, chat_body, read_until_held
from tests.support.raw import RawClient, json_request
from tests.support.turns import Call, Turn
from tests.support.waiting import eventually


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize(
    ("fault", "status"),
    [
        (Answer(before=[CUT]), 502),
        (Answer(before=[b"HTTP/1.1 2", CUT]), 502),
        (whole({"error": "Busy"}, 503), 503),
    ],
    ids=["no answer", "half a status line", "503"],
)
def test_a_request_that_was_sent_is_never_sent_again(callgate, backend, streamed, fault, status):
    backend.script(Turn("This leaves a connection in the pool."), fault, Turn("A second try."))
    callgate.ask(chat_body(stream=False))
    assert callgate.ask(chat_body(stream=streamed)).status == status
    assert len(backend.requests) == 2


def test_a_backend_that_drops_its_socket_after_each_stream_loses_no_request(callgate, backend):
    backend.always(stream(*Turn("Hi").chat_events(), close=True))
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(callgate.ask, [chat_body()] * 100))
    assert {(reply.text, *reply.finishes) for reply in replies} == {("Hi", "stop")}


def test_connections_are_reused(serve_alone, backend):
    callgate = serve_alone()  # One that has seen no connection fail.
    backend.always(Turn("Hi"))
    for _ in range(10):
        callgate.ask(chat_body(stream=False))
    assert len({request.peer_port for request in backend.requests}) < 5


def test_no_default_of_five_seconds_is_left(callgate, backend):
    """Libraries end idle connections and silent reads at 5 s. One pause shows all three of ours."""
    go_on, request = threading.Event(), json_request(chat_body(stream=False))
    backend.script(whole(Turn("Slow").chat(), before=[go_on]), Turn("Before"), Turn("After"))
    with RawClient(callgate, request) as patient, RawClient(callgate) as idle:
        eventually(lambda: backend.requests)
        idle.send(request)
        idle.response()
        time.sleep(5.5)

        idle.send(request)
        assert idle.response().status == 200, "our listener outlasts the pool of an ingress"
        assert backend.requests[2].peer_port != backend.requests[1].peer_port, "our pool lets go first"
        go_on.set()
        assert patient.response().status == 200, "a backend may think for long"


def test_the_pool_has_no_cap_and_cancelling_leaks_nothing(callgate, backend):
    backend.always(Answer(before=[STALL]))
    with ExitStack() as clients:
        for _ in range(150):
            clients.enter_context(RawClient(callgate, json_request(chat_body())))
        eventually(lambda: len(backend.requests) == 150)
    eventually(lambda: all(request.abandoned.is_set() for request in backend.requests))
    backend.script(Turn("Still here."))
    assert callgate.ask(chat_body()).text == "Still here."


def test_requests_past_the_limit_are_told_when_to_come_back(serve, backend):
    callgate = serve(policy="{version: 1, limits: {requests: 1}}")
    backend.script(Answer(before=[STALL]), Turn("Your turn."))
    with RawClient(callgate, json_request(chat_body())):
        eventually(lambda: backend.requests)
        refused = callgate.ask(chat_body())
        assert (refused.status, len(backend.requests)) == (503, 1)
        assert int(refused.headers["retry-after"]) > 0
    eventually(lambda: callgate.ask(chat_body()).text == "Your turn.")


def test_a_hold_can_be_decided_while_the_door_is_shut(serve, backend):
    callgate = serve(policy="{version: 1, limits: {requests: 1}}")
    backend.script(Turn(calls=[Call("python", {"code": "1"})]))
    with callgate.stream(chat_body(confirm_tool_calls=True)) as frames:
        assert callgate.confirm(read_until_held(frames)["approval_id"]).status_code == 200
        assert Reply.of(frames).finishes == ["tool_calls"]
