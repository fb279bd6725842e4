"""Clients and backends that bend the rules, and work all the same."""

import json
import socket
from dataclasses import replace

import pytest

from tests.support.answers import STALL, Answer, stream, whole
from tests.support.asking import CHAT, MESSAGES, chat_body, messages_body, schema
from tests.support.turns import Call, Turn
from tests.support.waiting import eventually

RUN = Turn(calls=[Call("python", {"code": "1"})])


def test_a_post_that_offers_http2_keeps_its_body(callgate, backend):
    backend.always(Turn("Hello."))
    body = json.dumps(chat_body(stream=False)).encode()
    head = b"POST %b HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n" % (CHAT.encode(), len(body))
    with socket.create_connection(("127.0.0.1", callgate.port), timeout=20) as client:
        client.sendall(head + b"Connection: Upgrade, close\r\nUpgrade: h2c\r\n\r\n" + body)
        with client.makefile("rb") as answer:
            assert b"Hello." in answer.read()
    assert backend.requests[0].headers["Upgrade"] is None


def test_a_follow_up_survives_a_backend_that_drops_each_connection_unannounced(callgate, backend):
    invalid = Turn(calls=[Call("undeclared")])
    backend.script(*(whole(turn.chat(), close=True) for turn in (invalid, RUN)))
    assert len(callgate.ask(chat_body(stream=False)).calls) == 1


def test_a_finished_turn_needs_neither_an_end_marker_nor_a_close(callgate, backend):
    backend.script(stream(*RUN.chat_events()[:-1], STALL))
    assert len(callgate.ask(chat_body()).calls) == 1


def test_a_stream_labelled_as_json_is_a_stream(callgate, backend):
    backend.script(replace(stream(*RUN.chat_events()), content_type="application/json"))
    assert len(callgate.ask(chat_body()).calls) == 1


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (whole({"error": {"message": "Too long."}}), "Too long."),
        (whole([{"error": {"message": "Too long."}}], 400), "Too long."),
        (whole({"message": "Too long", "detail": "by 5 tokens."}, 400), "Too long: by 5 tokens."),
    ],
)
def test_an_errors_message_is_found_wherever_it_is(callgate, backend, answer, message):
    backend.script(answer)
    assert callgate.ask(chat_body()).error["message"] == message


def test_one_probe_that_fails_does_not_hide_the_kind(serve_alone, new_backend):
    backend = new_backend("tgi")
    backend.pages["/props"] = Answer(before=[b"not HTTP\r\n\r\n"], close=True)
    callgate = serve_alone(upstream=backend)
    assert eventually(lambda: "answers (tgi)" in callgate.log)


def test_a_url_with_a_version_in_it_is_the_root_of_the_api(serve_alone, new_backend):
    backend = new_backend("generic", base_path="/v1beta/openai")
    backend.script(Turn("Hello."))
    serve_alone("--external", upstream=backend).ask(chat_body())
    assert backend.requests[0].path == "/v1beta/openai/chat/completions"


def test_a_denied_call_in_another_spelling_is_not_asked_about_again(callgate, backend):
    backend.script(*(Turn(calls=[Call("add", {"a": a})]) for a in (5, "5")))
    asked = []

    def deny(hold):
        asked.append(hold)
        callgate.confirm(hold["approval_id"], "deny")

    callgate.ask(chat_body({"add": schema(a="integer")}, confirm_tool_calls=True), decide=deny)
    assert (len(asked), len(backend.requests)) == (1, 2)


def test_counting_tokens_refuses_a_flag(callgate):
    reply = callgate.ask(messages_body(stream=False, confirm_tool_calls=True), f"{MESSAGES}/count_tokens")
    assert reply.error["code"] == "confirm_unsupported_route"
