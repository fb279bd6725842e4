"""A client that leaves, or stops reading, takes its work with it at every stage."""

import time
from itertools import repeat

import pytest

from tests.support.answers import STALL, Answer, stream
from tests.support.asking import CHAT, chat_body, read_until_held, read_until_text
from tests.support.raw import RawClient, json_request
from tests.support.turns import Call, Turn
from tests.support.waiting import eventually

ASK = "{version: 1, tools: {default: ask}}"
CALL = Turn("Wait.", [Call("python", {"code": "print(1)"})])
TOKEN = CALL.chat_event({"content": "x" * 2**14})
FLOOD = 2**28  # Far more than all the socket buffers on the way can hold.


def flood():
    return Answer(repeat(TOKEN, FLOOD // len(TOKEN)), content_type="text/event-stream")


@pytest.fixture
def callgate(serve):
    return serve(policy=ASK)


@pytest.mark.parametrize("answer", [Answer(before=[STALL]), stream(STALL)], ids=["no headers", "no body"])
@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, chat_body()),
        (CHAT, chat_body(stream=False)),
        ("/v1/completions", {"model": "m", "prompt": "Once", "stream": True}),
        ("/tokenize", {"content": "Hi"}),
    ],
    ids=["stream", "whole", "completions", "passed through"],
)
def test_leaving_while_the_backend_is_silent_cancels_it(callgate, backend, answer, path, body):
    backend.script(answer)
    with RawClient(callgate, json_request(body, path)):
        [request] = eventually(lambda: backend.requests)
    assert request.abandoned.wait(20)


def test_leaving_while_tokens_flow_cancels_the_backend(callgate, backend):
    backend.script(flood())
    with callgate.stream(chat_body()) as frames:
        read_until_text(frames, "x")
    assert backend.requests[0].abandoned.wait(20)
    assert "Traceback" not in callgate.log


def test_leaving_during_a_follow_up_cancels_it(callgate, backend):
    backend.script(CALL, Answer(before=[STALL]))
    with callgate.stream(chat_body()) as frames:
        callgate.approve(read_until_held(frames)["approval_id"], "deny")
        eventually(lambda: len(backend.requests) == 2)
    assert backend.requests[1].abandoned.wait(20)


@pytest.mark.parametrize("streamed", [True, False])
def test_leaving_during_a_hold_withdraws_it(callgate, backend, streamed):
    backend.script(CALL)
    with RawClient(callgate, json_request(chat_body(stream=streamed))):
        [approval] = callgate.wait_for_pending()
    callgate.wait_for_pending(0)
    assert callgate.approve(approval["id"]).status_code == 404
    assert [line["outcome"] for line in eventually(callgate.audit)] == ["withdrawn"]


def test_a_hold_keeps_no_connection_to_the_backend(callgate, backend):
    backend.script(stream(*CALL.chat_events(), STALL))
    with callgate.stream(chat_body()) as frames:
        read_until_held(frames)
        assert backend.requests[0].abandoned.wait(20)
    callgate.wait_for_pending(0)


def test_a_stalled_reader_stops_the_backend(callgate, backend):
    def has_stopped():
        before = request.bytes_sent
        time.sleep(0.3)
        return request.bytes_sent == before > 0

    backend.script(flood())
    with RawClient(callgate, json_request(chat_body())):
        [request] = eventually(lambda: backend.requests)
        eventually(has_stopped)
        assert request.bytes_sent < FLOOD / 4
        assert not request.abandoned.is_set()


def test_a_reader_that_stays_stalled_is_dropped(serve, backend):
    callgate = serve(policy="{version: 1, limits: {client_send: 0.3s, requests: 1}}")
    backend.script(flood(), Turn("Next."))
    with RawClient(callgate, json_request(chat_body())):
        [request] = eventually(lambda: backend.requests)
        assert request.abandoned.wait(20)
        eventually(lambda: callgate.ask(chat_body()).text == "Next.", what="its place to be free")
