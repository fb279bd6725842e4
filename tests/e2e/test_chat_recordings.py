"""Each recorded Chat Completions exchange of a real backend, played back through the proxy."""

import json

import pytest

from tests.support import data
from tests.support.answers import CUT, Answer, stream
from tests.support.asking import Reply
from tests.support.released import assert_accepted_when_sent_back, assert_well_formed
from tests.support.turns import Turn

TWO_PLUS_TWO = [("python", {"code": "print(2+2)"})]
THREE_AND_FOUR = [("python", {"code": "print(3)"}), ("python", {"code": "print(4)"})]

# The calls that are released, and the finish.
FINISHED = {
    "llama-chat-include-usage": (TWO_PLUS_TWO, "tool_calls"),
    "llama-chat-parallel": (THREE_AND_FOUR, "tool_calls"),
    "llama-chat-text": ([], "length"),
    "llama-chat-text-then-tool": (TWO_PLUS_TWO, "tool_calls"),
    "llama-chat-tool": (TWO_PLUS_TWO, "tool_calls"),
    "llama-chat-tool-choice-none": ([], "stop"),
    "llama-chat-tool-nonstream": (TWO_PLUS_TWO, "tool_calls"),
    "llama-chat-truncated": ([], "length"),
    "llama-chat-truncated-nonstream": ([], "length"),
    "llama6191-chat-overflow-silently-cut": ([], "length"),
    "llama6191-chat-tool": (TWO_PLUS_TWO, "tool_calls"),
    "transformers-chat-include-usage": (TWO_PLUS_TWO, "tool_calls"),
    "transformers-chat-parallel": (THREE_AND_FOUR, "tool_calls"),
    "transformers-chat-stop-inside-call": ([], "stop"),
    "transformers-chat-text": ([], "length"),
    "transformers-chat-tool": (TWO_PLUS_TWO, "tool_calls"),
    "transformers-chat-tool-nonstream": (TWO_PLUS_TWO, "tool_calls"),
    "transformers-chat-truncated": ([], "length"),
}
# The backend's status, and fields of the error that the client gets.
FAILED = {
    "llama-chat-error-context": (400, {"type": "exceed_context_size_error", "n_prompt_tokens": 2210}),
    "llama-chat-error-loading": (503, {"type": "unavailable_error"}),
    "transformers-chat-error-context": (400, {"type": "invalid_request_error"}),
    "transformers-chat-truncated-nonstream": (400, {"type": "invalid_request_error"}),
}
# Fields of the error event that ends the stream.
BROKEN_OFF = {
    "llama-chat-error-midstream": {"message": "Context size has been exceeded.", "type": "server_error"},
    "llama-chat-killed-midstream": {"code": "backend_stream_cut"},
    "llama-chat-router-evicted-midstream": {"code": "backend_stream_cut"},
    "transformers-chat-error-midstream": {
        "message": "`penalty` has to be a strictly positive float, but is -1.0"
    },
}
# The code of the refusal that spares the backend this request.
REFUSED = {"llama-chat-error-badjson": "invalid_json", "llama-chat-n2-tool": "invalid_n"}
OTHERS = ["llama-chat-stop-inside-call", "transformers-chat-error-unknown-field"]


def exists(file_name):
    return (data.RECORDINGS / file_name).exists()


def recorded_answer(name, status=200):
    if exists(f"{name}.http"):
        # The socket closes after these bytes, and only llama-server's streams are known to do that.
        wire = data.recording(f"{name}.http").replace(b"\r\n", b"\r\nConnection: close\r\n", 1)
        return Answer(before=[wire, CUT])
    if exists(f"{name}.sse"):
        return stream(data.recording(f"{name}.sse"))
    return Answer(data.recording(f"{name}.json"), status)


def recorded_reply(name):
    if exists(f"{name}.json"):
        return Reply.of([json.loads(data.recording(f"{name}.json"))])
    lines = data.recording(f"{name}.sse").split(b"\n")
    return Reply.of(json.loads(line.removeprefix(b"data: ")) for line in lines if line.startswith(b"data: {"))


@pytest.fixture
def callgate(serve, name):
    return serve("--kind", "transformers" if name.startswith("transformers") else "llama.cpp")


def test_no_recording_is_left_out():
    recorded = {path.name.partition(".")[0] for path in data.RECORDINGS.glob("*-chat-*")}
    assert recorded == {*FINISHED, *FAILED, *BROKEN_OFF, *REFUSED, *OTHERS}


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_turn_reaches_the_client(callgate, backend, name):
    request, (calls, finish) = data.recorded_request(name), FINISHED[name]
    backend.script(recorded_answer(name))
    reply = callgate.ask(request)

    assert_well_formed(reply, streamed=request.get("stream"))
    assert (reply.calls, reply.finishes) == (calls, [finish])
    assert (reply.text, reply.usage) == (recorded_reply(name).text, recorded_reply(name).usage)
    assert len(backend.requests) == 1
    if calls:
        assert_accepted_when_sent_back(callgate, backend, request, reply)


@pytest.mark.parametrize("name", [name for name in FINISHED if name.startswith("llama")])
def test_fields_that_callgate_does_not_know_survive(callgate, backend, name):
    def timings(reply):
        return [frame["timings"] for frame in reply.objects if "timings" in frame]

    backend.script(recorded_answer(name))
    assert timings(callgate.ask(data.recorded_request(name))) == timings(recorded_reply(name)) != []


@pytest.mark.parametrize("name", [n for n, (calls, _) in FINISHED.items() if calls and exists(f"{n}.sse")])
def test_a_denied_call_is_told_to_the_model(callgate, backend, name):
    backend.script(recorded_answer(name), Turn("Very well."))
    reply = callgate.ask({**data.recorded_request(name), "confirm_code_execution": True}, decide="deny")

    assert_well_formed(reply, streamed=True)
    assert reply.calls == []
    assert "[callgate]" in reply.text
    assert reply.text.endswith("Very well.")
    results = [message for message in backend.requests[1].json["messages"][-2:] if message["role"] == "tool"]
    assert [result["tool_call_id"] for result in results] == [
        c["id"] for c in recorded_reply(name).tool_calls
    ]


@pytest.mark.parametrize("name", FAILED)
def test_an_error_keeps_its_status_message_and_fields(callgate, backend, name):
    status, fields = FAILED[name]
    backend.script(recorded_answer(name, status))
    reply = callgate.ask(data.recorded_request(name))

    recorded = recorded_reply(name).json
    assert reply.status == status
    assert reply.error["message"] == (recorded.get("detail") or recorded["error"]["message"])
    assert fields.items() <= reply.error.items()
    assert reply.error["detail"]["request_id"]


@pytest.mark.parametrize("name", BROKEN_OFF)
def test_a_stream_that_breaks_off_ends_in_an_error(callgate, backend, name):
    backend.script(recorded_answer(name))
    reply = callgate.ask(data.recorded_request(name))

    assert BROKEN_OFF[name].items() <= reply.error.items()
    assert (reply.text, reply.finishes) == (recorded_reply(name).text, [])


@pytest.mark.parametrize("name", REFUSED)
def test_a_request_that_could_not_be_served_is_refused(callgate, backend, name):
    reply = callgate.ask(data.recording(f"{name}.request.json"))
    assert (reply.status, reply.error["code"], backend.requests) == (400, REFUSED[name], [])


@pytest.mark.parametrize("name", ["llama-chat-stop-inside-call"])
def test_a_call_cut_by_a_stop_string_is_never_released(callgate, backend, name):
    backend.always(recorded_answer(name))
    reply = callgate.ask({**data.recorded_request(name), "confirm_tool_calls": True}, decide="allow")

    assert_well_formed(reply, streamed=True)
    assert (reply.calls, reply.signals("tool_start"), set(reply.outcomes)) == ([], [], {"invalid"})
    assert "[callgate]" in reply.text
    sent_back = backend.requests[1].json["messages"][-2]["tool_calls"][0]["function"]["arguments"]
    assert isinstance(json.loads(sent_back), dict)  # Or llama-server would answer 500.


@pytest.mark.parametrize("name", ["transformers-chat-error-unknown-field"])
def test_a_field_that_the_backend_would_refuse_is_dropped_and_named(callgate, backend, name):
    backend.script(lambda request: recorded_answer(name, 422) if "top_k" in request.json else Turn("Hello"))
    reply = callgate.ask(data.recorded_request(name))
    assert (reply.text, reply.headers["x-callgate-ignored"]) == ("Hello", "top_k")
