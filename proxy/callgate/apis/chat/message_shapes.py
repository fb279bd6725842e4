"""The shape of `messages`, for each profile and kind of backend."""

from functools import cache
from typing import Any

import orjson
from pydantic_core import core_schema

from callgate.apis.base import Target
from callgate.apis.shapes import (
    NOTHING,
    OBJECT,
    OPENAI_NAME,
    TEXT,
    Shape,
    chain,
    described,
    either,
    integer,
    many,
    never,
    record,
    tagged,
    text,
)
from callgate.jsontext import JsonObject

KNOW_DEVELOPER = ("llama.cpp", "generic")  # The kinds that have the role `developer`.

_CODES = {
    "[]:unknown": "unknown_message_fields",
    "[].tool_calls[]:unknown": "unknown_tool_call_fields",
    "[].tool_calls[].function:unknown": "unknown_tool_call_function_fields",
    "[].tool_calls[].custom:unknown": "unknown_tool_call_function_fields",
    "[].content:type": "invalid_message",
    "[].content": "invalid_message_content",
    **{
        f"[].{key}": f"invalid_message_{key}"
        for key in ("name", "refusal", "annotations", "audio", "function_call", "weight", "prefix")
    },
}

# A string that orjson reads as an object. Pydantic's `Json` would take NaN, which llama-server fails on.
_JSON_OBJECT = chain(
    core_schema.no_info_after_validator_function(orjson.loads, core_schema.str_schema()),
    core_schema.is_instance_schema(dict),
)
_SKIPPED_BY_TRANSFORMERS = ("file", "input_video")  # Other backends say so when they can't read a part.

_NEVER_APPLIED = {
    "audio": never("a stored audio turn can't be sent back. Send its transcript as `content`"),
    "function_call": never("send the call in `tool_calls`"),
    "weight": described(NOTHING, "0 or 1"),
    "prefix": described(NOTHING, "false, or left out: no backend here would apply it"),
}


@cache
def usual_shape(target: Target) -> Shape:
    """Valid messages with only the usual keys, which the backend can take as they stand.

    Pydantic's time goes by the keys that a shape declares, so this takes half that of the full shape.
    """
    named = {"role": str, "name": _name(target)}
    of_assistant = _answer_keys(target, _JSON_OBJECT)
    if not target.strict:
        of_assistant["parsed"] = None  # OpenAI's SDKs add it.
    return _messages(target, named, of_assistant, closed=True)


@cache
def full_shape(target: Target) -> Shape:
    """All valid messages, once absent forms and echoed keys are gone and arguments are mended."""
    strict = target.strict
    of_all = {
        "role": str,
        "name": _name(target),
        "tool_call_id": str,
        "reasoning_content": str,
        "annotations": never("the strict profile takes none") if strict else many(OBJECT),
        **dict.fromkeys(("tool_calls", "refusal"), never("only an assistant message has it")),
        **_NEVER_APPLIED,
    }
    if target.kind == "generic":
        of_all["cache_control"] = OBJECT
    of_assistant = {
        **_answer_keys(target, str),
        "refusal": never("the strict profile takes it as `content`") if strict else str,
        # What backends put in an answer, so that it comes back.
        **dict.fromkeys(("reasoning", "reasoning_details", "thinking_blocks", "extra_content"), Any),
    }
    return _messages(target, of_all, of_assistant, closed=strict)


def _messages(target: Target, of_all: JsonObject, of_assistant: JsonObject, *, closed: bool) -> Shape:
    parts = _parts(target)
    prompt = record({"content": either(TEXT if target.strict else str, parts)}, of_all, closed=closed)
    result = {"tool_call_id": _call_id(target), "content": either(str, parts)}
    roles = {
        "system": prompt,
        "user": prompt,
        "assistant": record({}, of_all | of_assistant, closed=closed),
        "tool": record(result, of_all, closed=closed),
    }
    if not target.strict and target.kind in KNOW_DEVELOPER:
        roles["developer"] = prompt
    return Shape(many(tagged("role", roles), least=1), "invalid_message", _CODES)


def _answer_keys(target: Target, arguments: Any) -> JsonObject:
    return {
        "content": either(str, None, _parts(target)),
        "tool_calls": many(_call(target, arguments), least=1),
        "reasoning_content": str,
    }


def _parts(target: Target) -> Any:
    link = record({"url": TEXT})
    if not target.strict and target.kind in ("transformers", "generic"):
        link = either(link, str)
    payloads = {
        "text": TEXT if target.strict else str,
        "refusal": str,
        **dict.fromkeys(("image_url", "video_url", "audio_url"), link),
        **dict.fromkeys(("input_audio", "input_video", "file"), OBJECT),
    }
    parts = {sort: record({sort: payload}) for sort, payload in payloads.items()}
    if target.kind == "transformers":
        parts = {name: shape for name, shape in parts.items() if name not in _SKIPPED_BY_TRANSFORMERS}
    # Providers have parts of their own.
    return many(tagged("type", parts, others=target.kind == "generic" and not target.strict), least=1)


def _call(target: Target, arguments: Any) -> Any:
    name = _name(target)
    payloads = {"function": record({"name": name, "arguments": arguments}, closed=True)}
    if target.kind == "generic":
        payloads["custom"] = record({"name": name, "input": str}, closed=True)
    optional = {"index": integer(0)}
    if target.external:  # In both profiles, since callgate releases it.
        optional["extra_content"] = Any
    calls = {
        sort: record({"id": _call_id(target), "type": str, sort: payload}, optional, closed=True)
        for sort, payload in payloads.items()
    }
    return tagged("type", calls)


def _name(target: Target) -> Any:
    return OPENAI_NAME if target.strict else TEXT


def _call_id(target: Target) -> Any:
    # Some gateways carry a signature of several kilobytes in an id.
    return TEXT if target.kind == "generic" and not target.strict else text(128)
