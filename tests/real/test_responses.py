"""The Responses API before real llama-server and transformers."""

import json

import pytest

from tests.apis.responses.wire import function, message
from tests.e2e.test_responses import client_of, codes_in, streamed
from tests.support import data, real

ASKED = {"role": "user", "content": "Say hello."}


@pytest.fixture(params=["llama", "transformers"])
def callgate(request, serve):
    return serve(upstream=request.getfixturevalue(request.param))


def call_request(**fields):
    body = data.recorded_request("llama-responses-tool")
    return {**body, "max_output_tokens": 40, "parallel_tool_calls": False, **fields}


def echoed(response):
    return [item.model_dump(warnings=False) for item in response.output]


def test_an_allowed_call_is_released_and_can_be_sent_back(callgate):
    body = call_request()
    response, _ = streamed(callgate, body, "allow")
    assert codes_in(response) == ["print(2+2)"]
    result = {"type": "function_call_output", "call_id": response.output[-1].call_id, "output": "4"}
    history = [*body["input"], *echoed(response), result]
    after, _ = streamed(callgate, call_request(input=history, max_output_tokens=4))
    assert after.usage.input_tokens > response.usage.input_tokens


def test_a_denied_call_gets_a_follow_up_and_the_reply_can_be_sent_back(callgate):
    body = call_request()
    response, _ = streamed(callgate, body, "deny")
    assert codes_in(response) == [] and response.output_text.startswith("[callgate]")
    history = [*body["input"], *echoed(response), ASKED]
    after, _ = streamed(callgate, call_request(input=history, max_output_tokens=4))
    assert response.usage.output_tokens > 33 and after.usage.output_tokens == 4  # The call alone takes 33.


def test_a_call_that_the_limit_cut_is_not_released(callgate):
    response, _ = streamed(callgate, call_request(max_output_tokens=24))
    assert (response.status, codes_in(response)) == ("incomplete", [])


def test_a_history_that_the_backend_itself_would_refuse_is_served(callgate):
    def result(call_id, output, sort="function_call"):
        return {"type": f"{sort}_output", "call_id": call_id, "output": output}

    history = [
        {"role": "developer", "content": [{"type": "input_text", "text": "Be brief."}]},
        {"type": "additional_tools", "role": "developer", "tools": [{"type": "custom", "name": "edit"}]},
        ASKED,
        {"type": "item_reference", "id": "msg_1"},
        {"type": "reasoning", "summary": None, "content": [{"type": "reasoning_text", "text": "Hm."}]},
        *({"role": "assistant", "content": "Hello."}, message("Again."), function('{"code":')),
        result("c1", [{"type": "input_text", "text": "Broken."}]),
        {"type": "reasoning", "summary": [], "encrypted_content": "sealed"},
        {"type": "custom_tool_call", "call_id": "c2", "name": "edit", "input": "+x"},
        result("c2", "Done.", "custom_tool_call"),
        {"type": "shell_call", "call_id": "c3", "action": {"commands": ["ls"]}},
        result("c3", [{"stdout": "a", "stderr": ""}], "shell_call"),
        *({"type": "web_search_call", "id": "ws"}, {"role": "developer", "content": "Go on."}),
    ]
    bare = {"type": "function", "name": "now", "description": None, "parameters": None, "strict": None}
    tools = [bare, {"type": "web_search"}, {"type": "namespace", "name": "clock", "tools": [bare]}]
    fields = {"instructions": "Help.", "store": False, "extra_body": {"client_metadata": {}}}
    with client_of(callgate) as client:
        response = client.responses.create(
            model=real.MODEL, input=history, tools=tools, temperature=0, max_output_tokens=2, **fields
        )
    assert response.usage.output_tokens == 2


def test_llama_server_calls_a_custom_tool(serve, llama):
    example = {"type": "custom_tool_call", "call_id": "c0", "name": "python", "input": "print(1+1)"}
    first, _, second = call_request()["input"]
    body = call_request(input=[first, example, second], tools=[{"type": "custom", "name": "python"}])
    response, _ = streamed(serve(upstream=llama), body, "allow")
    assert [(item.type, item.input) for item in response.output] == [("custom_tool_call", "print(2+2)")]


def test_llama_server_keeps_to_a_format(serve, llama):
    schema = {"type": "object", "properties": {"ok": {"const": True}}, "required": ["ok"]}
    text = {
        "format": {"type": "json_schema", "name": "n", "schema": {**schema, "additionalProperties": False}}
    }
    body = {
        "model": real.MODEL,
        "input": "Say hello.",
        "text": text,
        "temperature": 0,
        "max_output_tokens": 30,
    }
    response, _ = streamed(serve(upstream=llama), body)
    assert json.loads(response.output_text.strip("`json\n")) == {"ok": True}
