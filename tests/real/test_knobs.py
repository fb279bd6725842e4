"""What callgate restates for a backend is served by the real one, and the forms it mends need mending."""

import json

import httpx
import pytest

from tests.support.asking import CHAT, schema
from tests.support.checking import QUESTION, named, tool
from tests.support.real import MODEL, call_request


def short(**fields):
    return {"model": MODEL, "messages": [QUESTION], "max_tokens": 1, **fields}


def after(**answer):
    return {"messages": [QUESTION, {"role": "assistant", **answer}, QUESTION]}


def past_call(arguments):
    return after(
        tool_calls=[{"id": "c", "type": "function", "function": {"name": "f", "arguments": arguments}}]
    )


@pytest.mark.parametrize(
    ("server", "fields"),
    [
        ("llama", after()),
        ("llama", after(content="Yes.", name=None, reasoning_content=None)),
        ("llama", past_call("")),
        ("llama", past_call('{"a": NaN}')),
        ("llama", {"tools": [tool("f", description=None)]}),
        ("transformers", past_call('{"title": "Em')),
        ("transformers", {"logit_bias": {"17": -50}}),
        ("transformers", {"max_tool_calls": None}),
    ],
)
def test_what_the_backend_fails_on_is_served(serve, request, server, fields):
    url = request.getfixturevalue(server)
    assert httpx.post(url + CHAT, json=short(**fields), timeout=60, trust_env=False).is_error
    assert serve(upstream=url).ask(short(**fields)).status == 200


@pytest.mark.parametrize("server", ["llama", "transformers"])
def test_a_named_choice_gives_that_call(serve, request, server):
    body = call_request(tool_choice=named("python"))
    body["tools"].insert(0, tool("calculator", parameters=schema(sum="string")))
    reply = serve(upstream=request.getfixturevalue(server)).ask(body)
    assert [name for name, _ in reply.calls] == ["python"]


def test_a_bare_json_object_gives_json_on_llama_server(serve, llama):
    question = {"role": "user", "content": "What is the capital of France? Answer in one word."}
    body = short(messages=[question], max_tokens=80, temperature=0, response_format={"type": "json_object"})
    assert isinstance(json.loads(serve(upstream=llama).ask(body).text), dict)
