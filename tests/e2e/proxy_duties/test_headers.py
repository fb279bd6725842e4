"""Which headers cross the proxy (RFC 9110, 7.6)."""

import gzip
import json

import pytest

from tests.support.answers import Answer, stream, whole
from tests.support.asking import chat_body
from tests.support.raw import exchange, json_request
from tests.support.turns import Turn

HOP_BY_HOP = {
    "Keep-Alive": "timeout=5",
    "Proxy-Connection": "keep-alive",
    "TE": "trailers",
    "Upgrade": "odd/1",
}
FORWARDING = [
    "Forwarded",
    "X-Forwarded-For",
    "X-Forwarded-Host",
    "X-Forwarded-Proto",
    "X-Real-IP",
    "X_Forwarded_For",
    "X_Real_IP",
]

# Each way in which a request and its answer can take: (path, body, the answer with these headers).
WAYS = {
    "whole": ("/v1/chat/completions", chat_body(stream=False), lambda h: whole(Turn("Hi").chat(), headers=h)),
    "stream": ("/v1/chat/completions", chat_body(), lambda h: stream(*Turn("Hi").chat_events(), headers=h)),
    "error": ("/v1/chat/completions", chat_body(), lambda h: whole({"error": "No."}, 429, headers=h)),
    "passed": ("/tokenize", {"content": "Hi"}, lambda h: whole({"tokens": [1]}, headers=h)),
}


@pytest.fixture(params=WAYS)
def cross(request, callgate, backend):
    """Sends these headers each way, and gives those that the backend and the client got."""
    path, body, answer = WAYS[request.param]

    def cross(*, up=None, down=None):
        backend.script(answer(down or {}))
        lines = [f"{name}: {value}" for name, value in (up or {}).items()]
        response = exchange(callgate, json_request(body, path, lines))
        assert response.status == (429 if request.param == "error" else 200), response.content
        return backend.requests[-1].headers, response.headers

    return cross


def test_hop_by_hop_headers_stop_here_in_both_directions(cross):
    sent = {**HOP_BY_HOP, "Connection": "X-One, x-two", "X-One": "1", "X-Two": "2", "X-Kept": "3"}
    for got in cross(up=sent, down=sent):
        assert [name for name in [*HOP_BY_HOP, "X-One", "X-Two"] if name in got] == []
        assert got.get("Connection", "").lower() in ("", "close", "keep-alive")
        assert got["X-Kept"] == "3"


def test_the_backend_gets_our_host_framing_and_via(cross, backend):
    got, _ = cross(up={"Via": "1.1 ingress"})
    assert got.get_all("Host") == [f"127.0.0.1:{backend.port}"]
    assert got.get_all("Content-Length") == [str(len(backend.requests[0].body))]
    assert "Transfer-Encoding" not in got
    assert ", ".join(got.get_all("Via")) == "1.1 ingress, 1.1 callgate"


def test_the_client_gets_no_second_date_or_server(cross):
    _, got = cross(down={"Date": "Mon, 01 Jan 2001 00:00:00 GMT", "Server": "backend/1"})
    assert "2001" not in "".join(got.get_all("Date", []))
    assert "backend/1" not in got.get_all("Server", [])


def test_a_client_cannot_claim_another_address(cross, callgate):
    got, _ = cross(up=dict.fromkeys(FORWARDING, "claimed-address"))
    assert "claimed-address" not in str(got)
    assert "claimed-address" not in callgate.log


def test_a_cookie_is_neither_kept_nor_passed_on(cross):
    _, first = cross(down={"Set-Cookie": "session=of-the-first-client"})
    second, _ = cross()
    assert "Set-Cookie" not in first
    assert "Cookie" not in second


def test_the_open_cors_of_the_backend_does_not_reach_a_browser(cross):
    _, got = cross(down={"Access-Control-Allow-Origin": "*", "Access-Control-Allow-Credentials": "true"})
    assert [name for name in got if name.lower().startswith("access-control-")] == []


def test_the_backend_is_not_asked_to_store_the_stream(cross):
    got, _ = cross(up={"X-Conversation-Id": "replay-me"})
    assert "X-Conversation-Id" not in got


def test_the_backend_cannot_speak_for_callgate(cross):
    _, got = cross(down={"X-Callgate-Confirming": "python"})
    assert "X-Callgate-Confirming" not in got


def test_an_error_keeps_its_retry_after(callgate, backend):
    backend.script(whole({"error": "Busy."}, 429, headers={"Retry-After": "7"}))
    assert callgate.ask(chat_body()).headers["retry-after"] == "7"


@pytest.mark.parametrize("streamed", [True, False])
def test_the_backend_is_asked_not_to_compress(callgate, backend, streamed):
    backend.script(Turn("Hi"))
    callgate.ask(chat_body(stream=streamed), headers={"Accept-Encoding": "gzip, br"})
    assert backend.requests[0].headers.get_all("Accept-Encoding") == ["identity"]


def test_an_answer_compressed_unasked_loses_its_encoding_and_length(callgate, backend):
    packed = gzip.compress(json.dumps(Turn("Hi " * 100).chat()).encode())
    backend.script(Answer(packed, headers={"Content-Encoding": "gzip"}))
    response = exchange(callgate, json_request(chat_body(stream=False)))
    assert "Content-Encoding" not in response.headers
    assert json.loads(response.content)["choices"][0]["message"]["content"] == "Hi " * 100


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/tokenize"])
@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_not_followed_or_handed_to_the_client(callgate, backend, new_backend, path, status):
    elsewhere = new_backend()
    backend.script(Answer(status=status, headers={"Location": elsewhere.url + path}))
    response = callgate.http.post(path, json=chat_body())
    assert (response.status_code, response.headers.get("location")) == (502, None)
    assert elsewhere.requests == elsewhere.lookups == []


def test_proxy_variables_are_not_obeyed(serve_alone, backend, new_backend):
    trap = new_backend()
    names = ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"]
    callgate = serve_alone(env={**dict.fromkeys(names, trap.url), "NO_PROXY": None, "no_proxy": None})
    backend.script(Turn("Direct."))
    assert callgate.ask(chat_body()).text == "Direct."
    assert trap.requests == trap.lookups == []
