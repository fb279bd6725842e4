"""Who may come in, and whose key goes where."""

import json

import pytest

from tests.support.answers import event, stream, whole
from tests.support.asking import BODIES, MESSAGES, chat_body, read_until_held
from tests.support.proxy import ADMIN_TOKEN, StartFailed
from tests.support.turns import Call, Turn

ENV = {
    "CI_KEY": "key-of-ci",
    "BOT_KEY": "key-of-bot",
    "A_KEY": "key-of-backend-a",
    "B_KEY": "key-of-backend-b",
}
CALLERS = "{version: 1, callers: [{name: ci, key_env: CI_KEY}, {name: bot, key_env: BOT_KEY}]}"
CLIENT_KEYS = {
    "Authorization": "Bearer key-of-client",
    "X-Api-Key": "key-of-client",
    "Api-Key": "key-of-client",
}
CALL = Turn(calls=[Call("python", {"code": "print(1)"})])


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def keys_seen_by(backend):
    seen = "".join(str(request.headers) for request in backend.requests + backend.lookups)
    return {key for key in (*ENV.values(), "key-of-client") if key in seen}


def use_every_sort_of_route(callgate, headers, model="m"):
    """Gated with a follow-up, passed through, and looked up."""
    for path, body in BODIES.items():
        assert callgate.ask(
            body(model=model, confirm_tool_calls=True), path, decide="deny", headers=headers
        ).outcomes
    assert callgate.ask({"model": model, "content": "Hi"}, "/tokenize", headers=headers).status == 200
    for path in ("/v1/models", "/health", f"/props?model={model}", "/"):
        assert callgate.http.get(path, headers=headers).status_code == 200


def test_the_key_of_the_client_goes_to_a_lone_backend_with_none(callgate, backend):
    backend.script(CALL, Turn("Fine."))
    callgate.ask(chat_body(confirm_tool_calls=True), decide="deny", headers=CLIENT_KEYS)
    assert [{name: request.headers[name] for name in CLIENT_KEYS} for request in backend.requests] == [
        CLIENT_KEYS
    ] * 2


def test_a_backend_with_a_key_gets_only_its_own(serve, backend):
    backend.always(CALL)
    use_every_sort_of_route(serve("--upstream-key-env", "A_KEY", env=ENV), CLIENT_KEYS)
    assert keys_seen_by(backend) == {"key-of-backend-a"}
    for request in backend.requests + backend.lookups:
        assert request.headers.get_all("Authorization") == ["Bearer key-of-backend-a"]


def test_the_key_of_a_caller_reaches_no_backend(serve, backend):
    backend.always(CALL)
    use_every_sort_of_route(serve(policy=CALLERS, env=ENV), {**bearer("key-of-ci"), "X-Api-Key": "key-of-ci"})
    assert keys_seen_by(backend) == set()


def test_the_key_of_one_backend_never_reaches_another(serve_alone, new_backend):
    backends = {name: new_backend() for name in ("a", "b", "keyless")}
    keys = {"a": {"api_key_env": "A_KEY"}, "b": {"api_key_env": "B_KEY"}, "keyless": {}}
    entries = [{"name": name, "url": backends[name].url, "models": [name], **keys[name]} for name in backends]
    callgate = serve_alone(policy=json.dumps({"version": 1, "backends": entries}), env=ENV)
    for name, backend in backends.items():
        backend.always(CALL)
        use_every_sort_of_route(callgate, CLIENT_KEYS, model=name)
    assert [*map(keys_seen_by, backends.values())] == [{"key-of-backend-a"}, {"key-of-backend-b"}, set()]


@pytest.mark.parametrize(
    "answer",
    [
        whole({"error": {"message": "Wrong key: key-of-backend-a"}}, 401),
        stream(event({"error": {"message": "Wrong key: key-of-backend-a"}})),
    ],
    ids=["status", "event"],
)
def test_a_key_that_the_backend_repeats_reaches_no_client_or_log(serve, backend, answer):
    callgate = serve("--upstream-key-env", "A_KEY", env=ENV)
    backend.script(answer)
    message = callgate.ask(chat_body()).error["message"]
    assert message.startswith("Wrong key")
    assert "key-of-backend-a" not in message + callgate.whole_log


@pytest.mark.parametrize(
    "headers",
    [
        {},
        bearer("wrong"),
        bearer("key-of-c"),
        bearer("key-of-cii"),
        bearer("CI_KEY"),
        bearer(ADMIN_TOKEN),
        {"Authorization": "Bearer"},
        {"Authorization": "Basic key-of-ci"},
        {"Authorization": b"Bearer \xff\xfe"},
        {"X-Api-Key": ""},
    ],
    ids=str,
)
def test_without_the_key_of_a_caller_nothing_is_served(serve, backend, headers):
    callgate = serve(policy=CALLERS, env=ENV)
    for path in (*BODIES, "/v1/completions", "/tokenize", "/api/inference/tool-confirm"):
        reply = callgate.ask(chat_body(), path, headers=headers)
        assert (reply.status, reply.error["code"]) == (401, "invalid_api_key")
        assert reply.json.get("type") == ("error" if path == MESSAGES else None)
    for path in ("/v1/models", "/v1/models/m", "/props"):
        assert callgate.http.get(path, headers=headers).status_code == 401
    assert backend.requests == []


@pytest.mark.parametrize(
    ("headers", "caller"),
    [
        (bearer("key-of-ci"), "ci"),
        ({"Authorization": "bearer key-of-ci"}, "ci"),
        ({"X-Api-Key": "key-of-bot"}, "bot"),
    ],
)
def test_a_key_names_its_caller_and_is_never_logged(serve, backend, headers, caller):
    callgate = serve(policy=CALLERS, env=ENV)
    backend.script(CALL)
    assert callgate.ask(chat_body(), headers=headers).calls
    assert [line["caller"] for line in callgate.audit()] == [caller]
    assert "key-of-" not in callgate.whole_log + json.dumps(callgate.audit())


def test_a_caller_decides_only_its_own_holds(serve, backend):
    callgate = serve(policy=CALLERS, env=ENV)
    backend.script(CALL)
    with callgate.stream(chat_body(confirm_tool_calls=True), headers=bearer("key-of-ci")) as frames:
        approval_id = read_until_held(frames)["approval_id"]
        assert callgate.admin.get("/api/approvals", headers=bearer("key-of-ci")).status_code == 401
        assert callgate.confirm(approval_id, headers=bearer("key-of-bot")).status_code == 404
        assert callgate.confirm(approval_id, headers=bearer("key-of-ci")).json() == {"resolved": True}


def test_a_backend_key_is_not_offered_beyond_loopback_without_callers(serve_alone):
    with pytest.raises(StartFailed, match="callers"):
        serve_alone("--host", "0.0.0.0", "--upstream-key-env", "A_KEY", env=ENV)


@pytest.mark.parametrize("value", [None, "", " "])
def test_a_key_that_is_not_set_stops_the_start(serve_alone, value):
    with pytest.raises(StartFailed, match="CI_KEY"):
        serve_alone(policy=CALLERS, env={**ENV, "CI_KEY": value})
