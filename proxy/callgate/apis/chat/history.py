"""A chat's `messages`: checked in one pass, and walked in Python only when something has to change."""

from collections.abc import Callable, Iterator
from typing import Any

import orjson

from callgate import jsontext
from callgate.apis.base import Target
from callgate.apis.chat.message_shapes import ready_shape, tidied_shape
from callgate.apis.checks import Request
from callgate.calls import wrap_broken
from callgate.errors import Refusal
from callgate.jsontext import JsonObject


def _is_blank(value: object) -> bool:
    return isinstance(value, str) and not value.strip()


# A known key's absent forms, beside null. llama-server answers 500 to several of these keys when null.
_ABSENT: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("tool_calls", "annotations"), lambda value: value == []),
    **dict.fromkeys(("audio", "function_call"), lambda value: value == {}),
    **dict.fromkeys(("name", "tool_call_id", "reasoning_content", "cache_control"), lambda _: False),
    "refusal": _is_blank,
    "weight": lambda value: value in (0, 1) and not isinstance(value, bool),
    "prefix": lambda value: value is False,
}
# What SDKs add to a call, or copy from another backend's answer.
_ECHOED = frozenset({"parsed_arguments", "extra_content", "cache_control", "provider_specific_fields"})


def check_history(request: Request) -> None:
    """Raises a `Refusal`. Afterwards the backend can take every message."""
    messages, target = request.body.get("messages"), request.target
    if not ready_shape(target).fits(messages) or _lacks_content(messages):
        if isinstance(messages, list) and _tidy(messages, target):
            request.original = None
        tidied_shape(target).check(messages, "messages")
    if target.kind == "tgi":
        request.body["messages"] = list(with_calls_apart(request.body["messages"]))
        request.original = None


def with_calls_apart(messages: list[JsonObject]) -> Iterator[JsonObject]:
    """TGI reads a message's `content` or else its `tool_calls`, so a message with both becomes two."""
    for message in messages:
        if "tool_calls" in message and (content := message.pop("content", None)):
            yield {"role": "assistant", "content": content}
        yield message


def last_user_text(messages: list[JsonObject]) -> str:
    content = next((message["content"] for message in reversed(messages) if message["role"] == "user"), "")
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part["type"] == "text")


def _lacks_content(messages: Any) -> bool:
    return bool([1 for message in messages if message.get("content") is None and "tool_calls" not in message])


def _tidy(messages: list[Any], target: Target) -> bool:
    """Change what is valid but can't be sent, and say whether anything was. Faults are left to the shape."""
    echoed = frozenset() if target.strict else _ECHOED - {"extra_content"} if target.external else _ECHOED
    changed = False
    for position, message in enumerate(messages):
        if not isinstance(message, dict):
            break
        role = message.get("role")
        if role == "function" or role == "developer":
            changed |= _tidy_role(message, position, target)
        for key in _ABSENT.keys() & message.keys():
            if message[key] is None or _ABSENT[key](message[key]):
                del message[key]
                changed = True
        if isinstance(calls := message.get("tool_calls"), list):
            for call in calls:
                changed |= isinstance(call, dict) and _tidy_call(call, echoed, target.strict)
        if not message.get("content") and (role == "assistant" or role == "tool"):
            changed |= _tidy_content(message, target.strict)
    return changed


def _tidy_role(message: JsonObject, position: int, target: Target) -> bool:
    if message["role"] == "function" or target.strict:
        instead = "`tool`, with a `tool_call_id`" if message["role"] == "function" else "`system`"
        param = f"messages[{position}].role"
        raise Refusal("invalid_message_role", f"`{param}` should be {instead}.", param=param)
    if target.kind in ("llama.cpp", "generic"):
        return False
    message["role"] = "system"  # Chat templates skip a role that they don't know, or fail on it.
    return True


def _tidy_content(message: JsonObject, strict: bool) -> bool:
    content = message.get("content")
    if (content is None and "tool_calls" not in message) or (content == [] and not strict):
        message["content"] = ""
        return True
    return False


def _tidy_call(call: JsonObject, echoed: frozenset[str], strict: bool) -> bool:
    function = call.get("function")
    changed = len(call) > 3 and _drop_extras(call, echoed, "index")
    if not isinstance(function, dict):
        return changed
    if len(function) > 2:
        changed |= _drop_extras(function, echoed, "description" if echoed else None)
    arguments = function.get("arguments")
    if isinstance(arguments, str):
        if _is_json_object(arguments):
            return changed
        arguments = wrap_broken(arguments) if arguments.strip() else {}
    elif strict or not isinstance(arguments, dict):
        return changed
    function["arguments"] = jsontext.dumps(arguments).decode()
    return True


def _drop_extras(holder: JsonObject, echoed: frozenset[str], when_null: str | None) -> bool:
    size = len(holder)
    for key in echoed.intersection(holder):
        del holder[key]
    if when_null in holder and holder[when_null] is None:
        del holder[when_null]
    return len(holder) < size


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(orjson.loads(text), dict)
    except orjson.JSONDecodeError:
        return False
