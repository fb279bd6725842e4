"""The short cut for tokens gives what the long way gives, on every API."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callgate.apis.base import Target
from callgate.apis.chat import ChatRequest
from callgate.apis.messages import MessagesRequest
from callgate.apis.responses import ResponsesRequest
from callgate.apis.sse import EventReader
from callgate.apis.translation import Translation
from tests.support.asking import BODIES
from tests.support.turns import Call, Turn

LIMIT = 2**20
APIS = {
    ChatRequest: Turn.chat_events,
    ResponsesRequest: Turn.responses_events,
    MessagesRequest: Turn.messages_events,
}
TRICKY = [
    ",",
    ":",
    "m",
    '"',
    "\\",
    "\n",
    "雪",
    "\ud83d",
    "\ude00",
    '"sequence_number":7,',
    '"},"tool_calls":[{"a":"',
]
WORDS = st.lists(st.sampled_from([*TRICKY, *"abcdefghij"]), min_size=1, max_size=30)


def new_reply(api):
    return api(BODIES[api.path](), None, Target("generic", False, False)).stream_reply(LIMIT)


def read(api, chunks):
    """What the client gets and what the model is reminded of, and how many events went the long way."""
    reply = new_reply(api)
    fed, feed = [], reply.feed
    reply.feed = lambda *event: fed.append(event) or feed(*event)
    translation = Translation(reply, LIMIT)
    relayed = b"".join(map(translation.feed, chunks))
    turn = reply.end_turn()
    events = EventReader(LIMIT).feed(relayed + reply.finish(turn.calls))
    return [(name, data == b"[DONE]" or json.loads(data)) for name, data in events], turn.said, len(fed)


@pytest.mark.parametrize("api", APIS)
@settings(max_examples=60)
@given(words=WORDS)
def test_event_by_event_is_the_same_as_all_at_once(api, words):
    events = APIS[api](Turn(" ".join(words), [Call("python", {"code": "1"})]))
    assert read(api, events)[:2] == read(api, [b"".join(events)])[:2]


@pytest.mark.parametrize("api", APIS)
def test_tokens_take_the_short_cut(api):
    short = Turn("one two three four")
    long = replace(short, text=" ".join(map(str, range(100))))
    assert read(api, APIS[api](long))[2] == read(api, APIS[api](short))[2]


def test_a_call_cannot_hide_in_the_hole():
    events = Turn("a b c d").chat_events()
    call = b'" d", "tool_calls": [{"function": {"name": "hidden"}}], "x": "y"'
    reply = new_reply(ChatRequest)
    translation = Translation(reply, LIMIT)
    relayed = b"".join(translation.feed(event.replace(b'" d"', call)) for event in events)
    assert b"hidden" not in relayed
    assert [call.name for call in reply.end_turn().calls] == ["hidden"]
