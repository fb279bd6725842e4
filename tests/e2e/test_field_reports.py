"""Faults that backends and proxies have shown in the field: each line of cases/field-reports.jsonl."""

import json
import threading

import pytest

from tests.support import data
from tests.support.answers import STALL, Answer, gzipped_stream, pieces, stream
from tests.support.asking import Reply, read_until_text
from tests.support.released import assert_accepted_when_sent_back, assert_well_formed
from tests.support.turns import Turn


def expanded(case):
    """The case with its padding written out."""
    how = case.get("transport", {})
    if "replace" not in how:
        return case
    return json.loads(json.dumps(case).replace(how["replace"], how["with"] * how["times"]))


CASES = {case["id"]: expanded(case) for case in data.cases("field-reports")}
ANSWERED = [name for name in CASES if name != "disconnect-not-cancelled"]
STREAMED_CALLS = [name for name in ANSWERED if CASES[name]["calls"] and CASES[name]["request"]["stream"]]


def events_of(case):
    return [event + b"\n\n" for event in case["upstream"].encode().split(b"\n\n") if event]


def answer_of(case):
    body, how = case["upstream"].encode(), case.get("transport", {})
    if case["kind"] != "upstream_stream":
        return Answer(body)
    if how.get("content_encoding") == "gzip":
        return gzipped_stream(*events_of(case))
    return stream(*pieces(body, how.get("write_bytes", len(body))))


def calls_of(case):
    return [(call["name"], call["arguments"]) for call in case["calls"]]


@pytest.mark.parametrize("name", ANSWERED)
def test_the_client_gets_the_right_result(callgate, backend, name):
    case = CASES[name]
    backend.always(answer_of(case))
    reply = callgate.ask(case["request"], case["path"])

    assert reply.calls == calls_of(case)
    assert reply.status < 500
    if case.get("error") or (case.get("or_error") and reply.error):
        assert reply.error["message"]
        assert reply.finishes == []
        return
    assert_well_formed(reply, streamed=case["request"]["stream"])
    if "text" in case:
        assert reply.text == case["text"]
    if reply.calls:
        assert_accepted_when_sent_back(callgate, backend, case["request"], reply)


@pytest.mark.parametrize("name", STREAMED_CALLS)
def test_each_call_is_held_and_then_released(callgate, backend, name):
    case = CASES[name]
    backend.script(answer_of(case))
    reply = callgate.ask({**case["request"], "confirm_tool_calls": True}, decide="allow")

    assert [hold["tool_name"] for hold in reply.signals("tool_start")] == [c["name"] for c in case["calls"]]
    assert reply.calls == calls_of(case)
    assert_well_formed(reply, streamed=True)


@pytest.mark.parametrize("name", STREAMED_CALLS)
def test_no_fault_carries_a_denied_call_past_the_gate(callgate, backend, name):
    case = CASES[name]
    backend.script(answer_of(case), Turn("Never mind."))
    reply = callgate.ask({**case["request"], "confirm_tool_calls": True}, decide="deny")

    assert not any("tool_calls" in delta for delta in reply.deltas)
    assert reply.text.endswith("Never mind.")
    assert_well_formed(reply, streamed=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tgi-error-string", "sampling value out of range"),
        ("llama-error-field", "prompt does not fit the context"),
    ],
)
def test_an_error_keeps_the_message_of_the_backend(callgate, backend, name, message):
    backend.script(answer_of(CASES[name]))
    assert callgate.ask(CASES[name]["request"]).error["message"] == message


def test_nobody_is_asked_about_unfinished_arguments(callgate, backend):
    case = CASES["truncated-arguments"]
    backend.always(answer_of(case))
    reply = callgate.ask({**case["request"], "confirm_tool_calls": True}, decide="allow")
    assert (reply.signals("tool_start"), reply.calls) == ([], [])


def test_the_backend_is_let_go_when_the_client_leaves(callgate, backend):
    case = CASES["disconnect-not-cancelled"]
    count = case["transport"]["client_closes_after_events"]
    backend.script(stream(*events_of(case)[:count], STALL))
    with callgate.stream(case["request"]) as frames:
        read_until_text(frames, "page")
    assert backend.requests[0].abandoned.wait(20)


def test_a_gzipped_stream_is_relayed_as_it_arrives(callgate, backend):
    case, go_on = CASES["gzip-stream"], threading.Event()
    events = events_of(case)
    backend.script(gzipped_stream(*events[:2], go_on, *events[2:]), answer_of(case))
    with callgate.stream(case["request"]) as frames:
        read_until_text(frames, case["text"])
        go_on.set()
        assert Reply.of(frames).calls == calls_of(case)
    assert "content-encoding" not in callgate.ask(case["request"]).headers


def test_a_huge_call_goes_out_in_short_lines(callgate, backend):
    case = CASES["huge-line"]
    backend.script(answer_of(case))
    lines = callgate.http.post(case["path"], json=case["request"]).content.split(b"\n")
    assert max(map(len, lines)) <= 64 * 1024 < sum(map(len, lines))


def test_a_huge_call_is_shown_whole_in_short_events(callgate, backend):
    case = CASES["huge-line"]
    backend.script(answer_of(case))
    reply = callgate.ask({**case["request"], "confirm_tool_calls": True}, decide="allow")

    shown = "".join(piece["text"] for piece in reply.signals("tool_args"))
    assert json.loads(shown) == case["calls"][0]["arguments"]
    assert reply.signals("tool_start")[0]["arguments"] is None
    assert max(len(json.dumps(frame)) for frame in reply.frames) <= 64 * 1024


@pytest.mark.parametrize("name", ["history-broken-arguments", "surrogate-in-request"])
def test_the_backend_gets_a_history_that_it_can_read(callgate, backend, name):
    backend.script(answer_of(CASES[name]))
    assert callgate.ask(CASES[name]["request"]).text == CASES[name]["text"]

    [_, said, result] = backend.requests[0].json["messages"]
    assert isinstance(json.loads(said["tool_calls"][0]["function"]["arguments"]), dict)
    assert not any("\ud800" <= character <= "\udfff" for character in result["content"])
