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
_ASSISTANT_ONLY = never("only an assistant message has it")


@cache
def ready_shape(target: Target) -> Shape:
    """Messages that are valid, and that the backend can take as they stand."""
    return _messages(target, _JSON_OBJECT, closed=True)


@cache
def tidied_shape(target: Target) -> Shape:
    """Messages that are valid, once absent forms and echoed keys are gone and all arguments are mended."""
    return _messages(target, str, closed=target.strict)


def _messages(target: Target, arguments: Any, *, closed: bool) -> Shape:
    strict, parts = target.strict, many(_part(target), least=1)
    content, prompt = either(str, parts), either(TEXT if strict else str, parts)
    common = {
        "role": str,
        "name": OPENAI_NAME if strict else TEXT,
        "tool_call_id": str,
        "reasoning_content": str,
        "tool_calls": _ASSISTANT_ONLY,
        "refusal": _ASSISTANT_ONLY,
        "annotations": never("the strict profile takes none") if strict else many(OBJECT, least=1),
        **_NEVER_APPLIED,
    }
    if not strict or target.kind == "generic":
        common["cache_control"] = OBJECT
    of_assistant = {
        "content": either(str, None, parts),
        "tool_calls": many(_call(target, arguments), least=1),
        "refusal": never("the strict profile takes it as `content`") if strict else TEXT,
        # What backends put in an answer, so that it comes back.
        **dict.fromkeys(("reasoning", "reasoning_details", "thinking_blocks", "extra_content"), Any),
    }
    roles = {
        "system": record({"content": prompt}, common, closed=closed),
        "user": record({"content": prompt}, common, closed=closed),
        "assistant": record({}, common | of_assistant, closed=closed),
        "tool": record({"tool_call_id": _call_id(strict), "content": content}, common, closed=closed),
    }
    if not strict and target.kind in ("llama.cpp", "generic"):
        roles["developer"] = roles["system"]
    return Shape(many(tagged("role", roles), least=1), "invalid_message", _CODES)


def _part(target: Target) -> Any:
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
    return tagged("type", parts, others=target.kind == "generic" and not target.strict)


def _call(target: Target, arguments: Any) -> Any:
    name = OPENAI_NAME if target.strict else TEXT
    payloads = {"function": record({"name": name, "arguments": arguments}, closed=True)}
    if target.kind == "generic":
        payloads["custom"] = record({"name": name, "input": str}, closed=True)
    optional = {"index": integer(0)}
    if target.external:  # In both profiles, since callgate releases it.
        optional["extra_content"] = Any
    calls = {
        sort: record({"id": _call_id(target.strict), "type": str, sort: payload}, optional, closed=True)
        for sort, payload in payloads.items()
    }
    return tagged("type", calls)


def _call_id(strict: bool) -> Any:
    # Some gateways carry a signature of several kilobytes in an id.
    return text(128) if strict else TEXT
