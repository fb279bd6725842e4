"""The Responses API through `callgate serve`, read by the official SDK."""

import json

import openai
import pytest

from tests.apis.responses.wire import checked, function, message, turn_of
from tests.support import data
from tests.support.answers import CUT, Answer, stream
from tests.support.asking import RESPONSES, responses_body
from tests.support.turns import Call, Turn

WITH_CALLS = {"tool": ["print(2+2)"], "parallel": ["print(3)", "print(4)"]}
BACKENDS = ["llama", "transformers"]
DENY_ALL = "version: 1\ntools: {default: deny}"
NO_DELETING = """
version: 1
tools:
  default: allow
  rules:
    - {name: look, decision: allow, command: [ls]}
    - {name: keep, decision: deny, command: [rm]}
    - {name: offline, decision: deny, tool: [web_search, mcp__docs__drop]}
"""


def client_of(callgate):
    return openai.OpenAI(base_url=f"{callgate.url}/v1", api_key="none", max_retries=0)


def streamed(callgate, body, decide=None):
    """The last snapshot and all events, through the SDK's stream helper."""
    extra = {**body, "stream": True, "confirm_tool_calls": bool(decide)}
    fields = {"model": body["model"], "input": body["input"], "extra_body": extra}
    events = []
    with client_of(callgate) as client, client.responses.stream(**fields) as helper:
        for event in helper:
            events.append(event)
            if getattr(event, "callgate", {}).get("awaiting_confirmation"):
                callgate.confirm(event.callgate["approval_id"], decide)
    return events[-1].response, events


def codes_in(response):
    return [json.loads(item.arguments)["code"] for item in response.output if item.type == "function_call"]


def recorded(name):
    return stream(data.recording(f"{name}.sse"))


@pytest.mark.parametrize("case", WITH_CALLS)
@pytest.mark.parametrize("source", BACKENDS)
def test_recorded_calls_are_released_once_allowed(callgate, backend, source, case):
    name = f"{source}-responses-{case}"
    backend.script(recorded(name))
    response, _ = streamed(callgate, data.recorded_request(name), "allow")
    assert (response.status, codes_in(response)) == ("completed", WITH_CALLS[case])


@pytest.mark.parametrize("case", WITH_CALLS)
@pytest.mark.parametrize("source", BACKENDS)
def test_recorded_calls_appear_nowhere_once_denied(callgate, backend, source, case):
    name = f"{source}-responses-{case}"
    backend.script(recorded(name), recorded(f"{source}-responses-text"))
    response, events = streamed(callgate, data.recorded_request(name), "deny")
    assert response.output_text.startswith("[callgate]") and "Paris" in response.output_text
    assert not any("function_call" in event.to_json(warnings=False) for event in events)
    results = [item for item in backend.requests[1].json["input"] if "output" in item]
    assert len(results) == len(WITH_CALLS[case])


@pytest.mark.parametrize("source", BACKENDS)
@pytest.mark.parametrize(("case", "status"), [("text", "completed"), ("truncated", "incomplete")])
def test_recorded_turns_with_no_whole_call_hold_nothing(callgate, backend, source, case, status):
    name = f"{source}-responses-{case}"
    backend.script(recorded(name))
    response, events = streamed(callgate, data.recorded_request(name), "allow")
    assert (response.status, codes_in(response)) == (status, [])
    assert "keepalive" not in [event.type for event in events]


@pytest.mark.parametrize(
    ("name", "policy", "status", "codes"),
    [
        ("llama-responses-tool-nonstream", None, "completed", ["print(2+2)"]),
        ("transformers-responses-tool-nonstream", None, "completed", ["print(2+2)"]),
        ("llama-responses-tool-nonstream", DENY_ALL, "completed", []),
        ("transformers-responses-tool-nonstream", DENY_ALL, "completed", []),
        ("llama-responses-truncated-nonstream", None, "incomplete", []),
    ],
)
def test_recorded_whole_answers(serve, backend, name, policy, status, codes):
    backend.always(Answer(data.recording(f"{name}.json")))
    with client_of(serve(policy=policy)) as client:
        response = client.responses.create(**data.recorded_request(name))
    assert (response.status, codes_in(response)) == (status, codes)
    assert response.output_text.startswith("[callgate]") == bool(policy)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("llama-responses-error-midstream", "Context size"),
        ("transformers-responses-error-midstream", "penalty"),
        ("llama-responses-error-context", "context size"),
        ("transformers-responses-error-context", "8410 tokens"),
        ("transformers-responses-truncated-nonstream", "."),
    ],
)
def test_recorded_errors_are_raised_by_the_sdk(callgate, backend, name, words):
    backend.script(recorded(name) if "midstream" in name else Answer(data.recording(f"{name}.json"), 400))
    with pytest.raises(openai.APIError, match=words):
        streamed(callgate, data.recorded_request(name))


def test_a_cut_stream_is_raised_by_the_sdk(callgate, backend):
    backend.script(stream(*Turn(calls=[Call("python", {"code": "1"})]).responses_events()[:-1], CUT))
    with pytest.raises(openai.APIError, match="ended before"):
        streamed(callgate, responses_body())


def test_a_slow_backend_is_covered_by_heartbeats(serve, backend):
    callgate = serve(policy="version: 1\napprovals: {heartbeat: 0.1s}")
    backend.script(stream(*Turn("Late.").responses_events(), before=[0.5]))
    response, events = streamed(callgate, responses_body())
    assert response.output_text == "Late." and events[2].type == "keepalive"


def test_what_the_sdk_echoes_is_accepted(callgate, backend):
    backend.script(Turn("Running.", [Call("python", {"code": "1"})]), Turn("Done."))
    first, _ = streamed(callgate, responses_body())
    result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "1"}
    echoes = [item.model_dump(warnings=False) for item in first.output]
    second, _ = streamed(
        callgate, responses_body(input=[{"role": "user", "content": "Go."}, *echoes, result])
    )
    assert second.output_text == "Done."


def shell(*commands):
    return {"type": "shell_call", "call_id": "c1", "action": {"commands": commands}}


def local_shell(*command):
    return {"type": "local_shell_call", "call_id": "c1", "action": {"type": "exec", "command": command}}


def approval_request(name):
    return {
        "type": "mcp_approval_request",
        "id": "a",
        "server_label": "docs",
        "name": name,
        "arguments": "{}",
    }


@pytest.mark.parametrize(
    ("item", "outcome"),
    [
        (shell("ls"), "released"),
        (shell("ls", "rm x"), "denied"),
        (local_shell("ls"), "released"),
        (local_shell("bash", "-lc", "ls; rm x"), "denied"),
        (function('{"command":"rm x"}', name="terminal", namespace="box"), "denied"),
        (approval_request("find"), "released"),
        (approval_request("drop"), "denied"),
        ({"type": "robot_call", "call_id": "c1", "command": "rm x"}, "invalid"),
    ],
)
def test_rules_reach_every_form_of_call(serve, backend, item, outcome):
    terminal = responses_body()["tools"][1]
    tools = [
        *({"type": "shell"}, {"type": "local_shell"}, {"type": "mcp", "server_label": "docs"}),
        *({"type": "web_search_preview"}, {"type": "namespace", "name": "box", "tools": [terminal]}),
    ]
    callgate = serve("--kind", "generic", "--external", policy=NO_DELETING)
    backend.script(stream(turn_of(item)), stream(turn_of(message("Fine."))))
    reply = callgate.http.post(RESPONSES, json={**responses_body(), "tools": tools})
    types = [each["type"] for each in checked(reply.content)[-1]["response"]["output"]]
    assert (item["type"] in types) == (outcome == "released")
    assert [line["outcome"] for line in callgate.audit()] == [outcome]
    assert (
        reply.headers["x-callgate-ignored"] == "web_search" and b"web_search" not in backend.requests[0].body
    )
