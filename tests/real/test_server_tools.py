"""A real model calls `python`, and callgate holds it, runs it and tells the model."""

import httpx
import pytest

from tests.support import real
from tests.support.answers import Answer
from tests.support.asking import frames_of
from tests.tools.sandboxing import require_bubblewrap

POLICY = "{version: 1, server_tools: {builtin: [python]}}"


@pytest.mark.timeout(600)
def test_a_held_call_runs_and_the_next_request_carries_its_output(serve_alone, backend, llama):
    answers = []

    def relay(request):
        """The scripted backend only records here: every answer is llama-server's."""
        answer = httpx.post(llama + request.path, json=request.json, timeout=300, trust_env=False)
        answers.append(answer)
        return Answer(answer.content, status=answer.status_code, content_type=answer.headers["content-type"])

    require_bubblewrap()
    backend.always(relay)
    request = real.call_request(
        stream=True, tools=None, enable_tools=True, confirm_code_execution=True, max_tool_calls_per_message=1
    )
    reply = serve_alone(policy=POLICY).ask(request, decide="allow")

    start, end = reply.signals()[:2]
    assert (start["tool_name"], start["awaiting_confirmation"]) == ("python", True)
    assert (end["outcome"], end["result"]) == ("ran", "4\n")
    told = backend.requests[1].json["messages"][-1]
    assert (told["role"], told["tool_call_id"]) == ("tool", start["tool_call_id"])
    assert told["content"].startswith("4\n")
    assert reply.error is None and reply.calls == []

    first, second = map(_timings, answers)
    assert second["cache_n"] >= first["cache_n"] + first["prompt_n"], "the follow-up missed the prompt cache"


def _timings(answer):
    return next(frame["timings"] for frame in frames_of(answer) if "timings" in frame)
