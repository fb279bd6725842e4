"""Chat's top-level fields, and what each kind of backend does with them."""

from typing import Any, Literal

from callgate.apis import knobs
from callgate.apis.checks import (
    BLANK,
    CHECKED_APART,
    EMPTY,
    STREAM,
    STREAM_OPTIONS,
    Field,
    Fields,
    Request,
    Support,
    drop,
    invalid,
    put,
)
from callgate.apis.shapes import (
    FALSE,
    OBJECT,
    OPENAI_NAME,
    TEXT,
    described,
    integer,
    many,
    record,
    tagged,
)
from callgate.jsontext import JsonObject

_ANY_OBJECT = {"type": "object"}
_OWN_FORMATS = frozenset(
    (
        "grammar",
        "json_schema",
        "structured_outputs",
        "guided_json",
        "guided_regex",
        "guided_choice",
        "guided_grammar",
    )
)


def _response_format(*, strict: bool) -> Any:
    required = {"schema": OBJECT, "name": OPENAI_NAME if strict else TEXT}
    named_schema = record(required, {"description": str | None, "strict": bool | None}, closed=True)
    formats = {
        "text": record({"type": str}, closed=True),
        "json_object": record({"type": str}, {"schema": OBJECT | None}, closed=True),
        "json_schema": record({"type": str, "json_schema": named_schema}, closed=True),
    }
    return tagged("type", formats)


_FIELDS = {
    **knobs.SAMPLING_FIELDS,
    **knobs.CALL_FIELDS,
    "model": knobs.MODEL,
    "messages": CHECKED_APART,
    "tools": Field(Any, absent=([],)),
    "tool_choice": Field(Any, absent=(BLANK, {})),
    "parallel_tool_calls": Field(bool),
    "stream": STREAM,
    "stream_options": STREAM_OPTIONS,
    "max_completion_tokens": knobs.TOKEN_LIMIT,
    "logprobs": Field(bool, absent=(), neutral=(False,)),
    "top_logprobs": Field(integer(0, 20), absent=(), neutral=(0,)),
    "response_format": Field(
        _response_format(strict=False),
        strict=_response_format(strict=True),
        absent=(BLANK, {}),
        neutral=({"type": "text"},),
    ),
    "user": knobs.USER,
    "metadata": knobs.METADATA,
    "modalities": Field(many(Literal["text", "audio", "image"]), absent=(BLANK, []), neutral=(["text"],)),
    "store": Field(bool, neutral=(False,)),
    "reasoning_effort": Field(str, neutral=("none",)),
    "service_tier": Field(str, neutral=("auto", "default")),
    "include": Field(many(str), absent=EMPTY),
    # At OpenAI, an empty one turns the search on.
    "web_search_options": Field(OBJECT, absent=(BLANK, []), neutral=({},)),
    **dict.fromkeys(
        ("audio", "prediction", "reasoning", "moderation", "prompt_cache_options"), knobs.SETTINGS
    ),
    **dict.fromkeys(
        ("verbosity", "safety_identifier", "prompt_cache_key", "prompt_cache_retention"), knobs.LABEL
    ),
    "background": Field(described(FALSE, "false: a stored answer would hold unreleased calls"), absent=EMPTY),
}

_LACKED_LOCALLY = frozenset({"audio", "modalities", "moderation"})
_IGNORED_LOCALLY = frozenset(
    (
        *("reasoning_effort", "reasoning", "verbosity", "service_tier", "store", "prediction", "include"),
        *("web_search_options", "safety_identifier"),
        *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    )
)

FIELDS = Fields(
    _FIELDS,
    {
        "llama.cpp": Support(_LACKED_LOCALLY, _IGNORED_LOCALLY, knobs.LLAMA_CPP_FIELDS),
        "transformers": Support(
            _LACKED_LOCALLY | {"n", "logprobs", "top_logprobs", "response_format", "presence_penalty"},
            _IGNORED_LOCALLY,
            knobs.TRANSFORMERS_FIELDS,
            refuses_unknown=True,
        ),
        "tgi": Support(_LACKED_LOCALLY | {"n", "logit_bias"}, _IGNORED_LOCALLY, {"tool_prompt": Field(str)}),
        "generic": Support(own=knobs.GENERIC_FIELDS),
    },
)


def check_fields(request: Request) -> None:
    """Check the top level, and restate it in the forms that the backend takes."""
    FIELDS.check(request)
    knobs.adapt_sampling(request)
    body = request.body
    if "background" in body:
        drop(request, "background")
    if "top_logprobs" in body and not body.get("logprobs"):
        if body["top_logprobs"]:
            raise invalid("top_logprobs", "has no effect without `logprobs: true`. Send both, or neither")
        drop(request, "top_logprobs")
    if "response_format" in body:
        _adapt_format(request)


def format_field(body: JsonObject) -> str | None:
    """The field, if any, by which the answer's text must fit a schema or a grammar."""
    if "response_format" in body and body["response_format"]["type"] != "text":
        return "response_format"
    return None if _OWN_FORMATS.isdisjoint(body) else min(_OWN_FORMATS.intersection(body))


def _adapt_format(request: Request) -> None:
    given, kind = request.body["response_format"], request.target.kind
    if given["type"] == "text":
        if kind == "tgi":
            drop(request, "response_format")
        return
    schema = (given["json_schema"] if given["type"] == "json_schema" else given).get("schema")
    if kind == "tgi":
        if not schema or "properties" not in schema:
            raise invalid("response_format", "needs a schema with `properties` on tgi. Send a `json_schema`")
        put(request, "response_format", {"type": "json", "value": schema})  # The form that all versions read.
    elif kind == "llama.cpp" and not schema:  # With no schema, it writes prose.
        put(request, "response_format", {"type": "json_object", "schema": _ANY_OBJECT})
