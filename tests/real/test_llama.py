"""callgate before a real llama-server, through the official SDK."""

import json

import httpx
import openai
import pytest

from tests.support import real
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(900)  # One thread of a busy machine runs the model.

STORY = {"model": real.MODEL, "messages": [{"role": "user", "content": "Tell me a story."}], "temperature": 0}


@pytest.fixture
def callgate(serve, llama):
    return serve(upstream=llama)


@pytest.fixture
def client(callgate):
    with real.sdk_client(callgate) as client:
        yield client


def busy_slots(llama):
    slots = httpx.get(f"{llama}/slots", timeout=60, trust_env=False).json()
    return sum(slot["is_processing"] for slot in slots)


def test_it_is_recognised_and_lists_its_model(callgate, client):
    assert [model.id for model in client.models.list()] == [real.MODEL]
    eventually(lambda: "answers (llama.cpp)" in callgate.whole_log)


def test_a_call_is_held_without_a_slot_and_released_when_allowed(callgate, client, llama):
    def allow(hold):
        assert (hold.tool_name, hold.arguments) == ("python", {"code": "print(2+2)"})
        eventually(lambda: busy_slots(llama) == 0)
        return "allow"

    choice, outcomes = real.converse(callgate, client, real.call_request(), allow)

    [call] = choice.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("python", {"code": "print(2+2)"})
    assert (choice.finish_reason, outcomes) == ("tool_calls", ["released"])

    request = real.call_request(max_tokens=4, tool_choice="none")
    request["messages"] += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "4"}]
    assert client.chat.completions.create(**request).choices[0].message.content


def test_a_denied_call_is_not_released_and_the_model_goes_on(callgate, client):
    choice, outcomes = real.converse(callgate, client, real.call_request(), lambda hold: "deny")

    assert (choice.message.tool_calls, outcomes[0]) == (None, "denied")
    notice, _, answer = choice.message.content.strip().partition("\n")
    assert notice.startswith("[callgate]")
    assert answer.strip()
    assert "[callgate]" not in answer, "the model itself answers"


def test_a_call_that_no_flag_holds_is_released_unstreamed(client):
    [call] = client.chat.completions.create(**real.call_request()).choices[0].message.tool_calls
    assert json.loads(call.function.arguments) == {"code": "print(2+2)"}


def test_text_is_what_the_backend_itself_gives(client, llama):
    direct = httpx.post(
        f"{llama}/v1/chat/completions", json={**STORY, "max_tokens": 8}, timeout=300, trust_env=False
    )
    chunks = list(client.chat.completions.create(**STORY, max_tokens=8, stream=True))
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert text == direct.json()["choices"][0]["message"]["content"]
    assert chunks[-1].timings["predicted_n"] == 8


def test_200_streams_back_to_back_all_finish(client):
    finishes = [
        list(client.chat.completions.create(**STORY, max_tokens=1, stream=True))[-1].choices[0].finish_reason
        for _ in range(200)
    ]
    assert finishes == ["length"] * 200


def test_leaving_mid_stream_frees_the_slot(client, llama):
    # Left alone, this would run for minutes.
    with client.chat.completions.create(
        **STORY, max_tokens=8000, stream=True, extra_body={"ignore_eos": True}
    ) as chunks:
        next(chunk for chunk in chunks if chunk.choices[0].delta.content)
        assert busy_slots(llama) == 1
    eventually(lambda: busy_slots(llama) == 0)


def test_a_prompt_that_is_too_long_keeps_the_error_of_the_backend(client):
    with pytest.raises(openai.BadRequestError) as raised:
        client.chat.completions.create(
            model=real.MODEL, messages=[{"role": "user", "content": "word " * 9000}], stream=True
        )
    assert (raised.value.type, raised.value.body["n_ctx"]) == ("exceed_context_size_error", 8192)
