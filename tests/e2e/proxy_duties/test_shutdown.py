"""A drain fails readiness, expires holds, lets streams finish, and doesn't wait for ever."""

import signal
import threading

import pytest

from tests.support.answers import STALL, stream
from tests.support.asking import Reply, chat_body, read_until_held, read_until_text
from tests.support.raw import RawClient, json_request
from tests.support.turns import Call, Turn
from tests.support.waiting import eventually

CALL = Turn("Wait.", [Call("python", {"code": "print(1)"})])


def paused(turn, go_on):
    events = turn.chat_events()
    return stream(*events[:2], go_on, *events[2:])


def begin_drain(callgate):
    assert callgate.admin.get("/readyz").status_code == 200
    callgate.process.terminate()
    eventually(lambda: callgate.admin.get("/readyz").status_code == 503)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_an_idle_proxy_stops_cleanly(serve_alone, number):
    callgate = serve_alone()
    with RawClient(callgate):  # An open connection with no request holds nothing up.
        callgate.process.send_signal(number)
        assert callgate.process.wait(20) == 0
    assert "Traceback" not in callgate.log


def test_a_stream_finishes_while_readiness_fails(serve_alone, backend):
    callgate, go_on = serve_alone(), threading.Event()
    backend.script(paused(Turn("First second"), go_on))
    with callgate.stream(chat_body()) as frames:
        read_until_text(frames, "First")
        begin_drain(callgate)
        assert callgate.admin.get("/healthz").status_code == 200
        go_on.set()
        rest = Reply.of(frames)
    assert (rest.text, rest.finishes, rest.frames[-1]) == (" second", ["stop"], "[DONE]")
    assert callgate.process.wait(20) == 0


def test_holds_expire_and_release_nothing(serve_alone, backend):
    callgate = serve_alone(policy="{version: 1, tools: {default: ask}}")
    backend.always(CALL)
    with (
        callgate.stream(chat_body()) as frames,
        RawClient(callgate, json_request(chat_body(stream=False))) as unstreamed,
    ):
        read_until_held(frames)
        callgate.wait_for_pending(2)
        callgate.process.terminate()
        rest, response = Reply.of(frames), unstreamed.response()
    assert (rest.outcomes, rest.calls, rest.finishes) == (["expired"], [], ["stop"])
    assert response.status == 200
    assert b"[callgate]" in response.content
    assert b"tool_calls" not in response.content
    assert callgate.process.wait(20) == 0
    assert [line["outcome"] for line in callgate.audit()] == ["expired", "expired"]


def test_a_call_that_arrives_during_the_drain_expires_at_once(serve_alone, backend):
    callgate, go_on = serve_alone(), threading.Event()
    backend.script(paused(CALL, go_on))
    with callgate.stream(chat_body(confirm_tool_calls=True)) as frames:
        read_until_text(frames, "Wait.")
        begin_drain(callgate)
        go_on.set()
        rest = Reply.of(frames)
    assert (rest.outcomes, rest.calls) == (["expired"], [])


def test_a_stream_that_outlasts_the_drain_ends_in_an_error(serve_alone, backend):
    callgate = serve_alone(policy="{version: 1, limits: {drain: 0.3s}}")
    backend.script(stream(*CALL.chat_events()[:-2], STALL))
    with callgate.stream(chat_body()) as frames:
        read_until_text(frames, "Wait.")
        callgate.process.terminate()
        rest = Reply.of(frames)
    assert rest.error["message"]
    assert (rest.calls, rest.finishes) == ([], [])
    assert callgate.process.wait(20) == 0
