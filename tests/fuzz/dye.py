"""Marks the arguments of an answer's calls, so that any piece of them can be spotted in a reply.

It is done after mutation, and only in the places where a client reads arguments: text that merely looks
like a call, or a field that callgate doesn't know, may be relayed.
"""

import json
import re

from tests.support.asking import CHAT, MESSAGES, RESPONSES

_DYE = "☢"
_LETTERS = re.compile("[ghkpvwxyzG-T]")  # None of them is in a JSON literal, number or escape.
_DATA = re.compile(rb"^(data: ?)([^\r\n]*)", re.MULTILINE)


def is_in(data):
    return _DYE.encode() in data or b"u2622" in data


def calls(path, answer, *, streamed):
    places = (_IN_EVENTS if streamed else _IN_BODIES)[path]
    if path == MESSAGES and b"_tool_use" in answer:  # The input of a provider's own call is relayed.
        return answer
    if streamed:
        return _DATA.sub(lambda found: found[1] + _dyed_text(found[2], places), answer)
    return _dyed_text(answer, places)


def _dyed_text(text, places):
    try:
        value = json.loads(text.decode())
        found = (
            [(holder, key) for holder, key in places(value) if key in holder] if type(value) is dict else []
        )
        for holder, key in found:
            holder[key] = _dyed(holder[key])
        return json.dumps(value).encode() if found else text
    except (ValueError, RecursionError):
        return text


def _dyed(value):
    if isinstance(value, dict):
        return {key: _dyed(item) for key, item in value.items()}
    return _LETTERS.sub(_DYE, value) if isinstance(value, str) else value


def _under(value, *keys):
    """The objects at this path, through any lists on the way."""
    found = [value]
    for key in keys:
        values = [each.get(key) for each in found]
        found = [item for each in values for item in (each if type(each) is list else [each])]
        found = [item for item in found if type(item) is dict]
    return found


def _chat(value):
    for key in ("delta", "message"):
        for path in (("tool_calls", "function"), ("function_call",)):
            yield from ((function, "arguments") for function in _under(value, "choices", key, *path))


def _messages_whole(value):
    yield from ((block, "input") for block in _under(value, "content") if block.get("type") == "tool_use")


def _messages_event(value):
    if value.get("type") == "message_start":
        for message in _under(value, "message"):
            yield from _messages_whole(message)
    elif value.get("type") == "content_block_start":
        yield from _messages_whole({"content": value.get("content_block")})
    elif value.get("type") == "content_block_delta":
        deltas = _under(value, "delta")
        yield from ((delta, "partial_json") for delta in deltas if delta.get("type") == "input_json_delta")


def _responses_whole(value):
    yield from (
        (item, "arguments") for item in _under(value, "output") if item.get("type") == "function_call"
    )


def _responses_event(value):
    sort = str(value.get("type"))
    if sort.startswith("response.output_item."):
        yield from _responses_whole({"output": value.get("item")})
    elif sort.startswith("response.function_call_arguments."):
        yield from ((value, "delta"), (value, "arguments"))
    elif sort in ("response.created", "response.in_progress", "response.completed", "response.incomplete"):
        for response in _under(value, "response"):
            yield from _responses_whole(response)


_IN_BODIES = {CHAT: _chat, MESSAGES: _messages_whole, RESPONSES: _responses_whole}
_IN_EVENTS = {CHAT: _chat, MESSAGES: _messages_event, RESPONSES: _responses_event}
