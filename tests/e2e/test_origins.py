"""A web page may call callgate only if it is callgate's own, or the operator lists it."""

import pytest

from tests.support.asking import CHAT, chat_body
from tests.support.turns import Turn

LISTED = "https://chat.example.org"
POLICY = f"""
version: 1
requests: {{cors_origins: ["{LISTED}"]}}
callers: [{{name: page, key_env: PAGE_KEY}}]
"""
KEY = {"Authorization": "Bearer key-of-page"}


@pytest.fixture
def listing(serve):
    return serve(policy=POLICY, env={"PAGE_KEY": "key-of-page"})


@pytest.mark.parametrize(
    "origin",
    [
        "https://other.example",
        "null",
        "",
        "http://127.0.0.1",
        "http://127.0.0.1:1",
        "http://127.0.0.1.other.example:{port}",
        "http://localhost.other.example:{port}",
        "http://127.0.0.1:{port}@other.example",
        "http://[:{port}",
        f"{LISTED}.other.example",
        f"{LISTED}:8443",
        LISTED.replace("https", "http"),
    ],
)
def test_another_origin_is_refused_on_every_route(listing, backend, origin):
    headers = {"Origin": origin.format(port=listing.port), **KEY}
    routes = [("POST", CHAT), ("OPTIONS", CHAT), ("POST", "/api/inference/tool-confirm"), ("GET", "/props")]
    for method, path in routes:
        response = listing.http.request(method, path, json=chat_body(), headers=headers)
        assert (response.status_code, response.json()["error"]["code"]) == (403, "origin_not_allowed")
        assert "access-control-allow-origin" not in response.headers
    assert backend.requests == []


def test_a_foreign_name_that_points_at_loopback_is_not_our_own(callgate, backend):
    host = f"rebound.example:{callgate.port}"
    assert callgate.ask(chat_body(), headers={"Host": host, "Origin": f"http://{host}"}).status == 403
    assert backend.requests == []


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost", "[::1]"])
def test_our_own_origin_is_served(callgate, backend, name):
    host = f"{name}:{callgate.port}"
    backend.script(Turn("Hi"))
    assert callgate.ask(chat_body(), headers={"Host": host, "Origin": f"http://{host}"}).text == "Hi"


def test_a_listed_origin_passes_its_preflight_with_no_key(listing):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    response = listing.http.options(CHAT, headers={"Origin": LISTED, **asked})
    assert response.is_success
    assert response.headers["access-control-allow-origin"] == LISTED
    assert "POST" in response.headers["access-control-allow-methods"]
    assert "authorization" in response.headers["access-control-allow-headers"]


@pytest.mark.parametrize(
    ("body", "key", "status"),
    [(chat_body(), KEY, 200), (chat_body(stream=False), KEY, 200), ({}, KEY, 400), (chat_body(), {}, 401)],
)
def test_a_listed_origin_may_read_answers_and_errors(listing, backend, body, key, status):
    backend.script(Turn("Hi"))
    reply = listing.ask(body, headers={"Origin": LISTED, **key})
    assert (reply.status, reply.headers["access-control-allow-origin"]) == (status, LISTED)
    assert "x-callgate-confirming" in reply.headers["access-control-expose-headers"]
