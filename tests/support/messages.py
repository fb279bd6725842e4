"""Messages events and blocks, and a run of them through a reply and the official SDK, with no sockets."""

import json

import anthropic
import httpx2

from callgate.apis.messages.stream import MessagesStream
from callgate.apis.sse import EventReader
from tests.support.answers import event


def text(words):
    return {"type": "text", "text": words}


def thinking(words, signature=""):
    return {"type": "thinking", "thinking": words, "signature": signature}


def tool_use(call_id="t1", name="python", **fields):
    return {"type": "tool_use", "id": call_id, "name": name, **fields}


def message(*blocks, stop_reason=None, **fields):
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": list(blocks)}
    return {**head, "stop_reason": stop_reason, "usage": {"input_tokens": 9, "output_tokens": 1}, **fields}


def opening(*blocks, **fields):
    return {"type": "message_start", "message": message(*blocks, **fields)}


def start(index, block):
    return {"type": "content_block_start", "index": index, "content_block": block}


def delta(index, sort, **fields):
    return {"type": "content_block_delta", "index": index, "delta": {"type": f"{sort}_delta", **fields}}


def says(index, words):
    return delta(index, "text", text=words)


def fills(index, piece):
    return delta(index, "input_json", partial_json=piece)


def stop(index, **fields):
    return {"type": "content_block_stop", "index": index, **fields}


def closing(reason="end_turn", usage=None, **fields):
    finish = {"stop_reason": reason, **fields}
    return {"type": "message_delta", "delta": finish, "usage": usage or {"output_tokens": 4}}


END = {"type": "message_stop"}


def wire(*events):
    return b"".join(e if isinstance(e, bytes) else event(e, e.get("type")) for e in events)


def new_reply(**options):
    return MessagesStream("asked", 1 << 20, **{"external": False, **options})


def feed(reply, *chunks):
    reader = EventReader(1 << 24)
    return b"".join(reply.feed(*each) for chunk in chunks for each in reader.feed(chunk))


def release_all(*chunks, **options):
    """What a client gets of one turn whose every call is allowed."""
    reply = new_reply(**options)
    return feed(reply, *chunks) + reply.finish(reply.end_turn().calls)


def events_in(stream):
    events = []
    for name, data in EventReader(1 << 24).feed(stream):
        events.append(json.loads(data))
        assert name.decode() == events[-1]["type"]
    return events


def read_with_sdk(stream):
    """The message that the SDK's stream helper makes of these bytes."""
    response = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=stream)
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: response), trust_env=False)
    with (
        anthropic.Anthropic(api_key="none", base_url="http://127.0.0.1", http_client=http) as client,
        client.beta.messages.stream(model="m", max_tokens=9, messages=[]) as helper,
    ):
        return helper.get_final_message().to_dict(exclude_none=True, warnings=False)
