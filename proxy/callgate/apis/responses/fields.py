"""The top-level fields of a Responses request, and what each kind of backend makes of them."""

from typing import Any, Literal

from callgate.apis import knobs
from callgate.apis.checks import BLANK, EMPTY, STREAM, STREAM_OPTIONS, Field, Fields, Support
from callgate.apis.shapes import OBJECT, TEXT, described, either, integer, many, never, record, tagged

_FORMAT = tagged(
    "type",
    {
        "text": record({}),
        "json_object": record({}),
        "json_schema": record({"schema": OBJECT}, {"name": TEXT, "strict": bool | None}),
    },
)
_STORED = Field(
    never("a stored turn would hold calls that were never released. Send the whole history as `input`"),
    absent=(*EMPTY, False),
)

_FIELDS = {
    "model": knobs.MODEL,
    "input": Field(
        described(either(str, list), "a string or a list of items"),
        strict=described(either(TEXT, list), "a string that isn't blank, or a list of items"),
        absent=("", []),
    ),
    "instructions": Field(str, absent=("",)),
    "tools": Field(list, absent=([],)),
    "tool_choice": Field(Any, absent=(BLANK, {})),
    "parallel_tool_calls": Field(bool),
    **knobs.CALL_FIELDS,
    "stream": STREAM,
    "stream_options": STREAM_OPTIONS,
    "max_output_tokens": knobs.TOKEN_LIMIT,
    "temperature": knobs.TEMPERATURE,
    "top_p": knobs.TOP_P,
    "top_logprobs": Field(integer(0, 20), neutral=(0,)),
    "text": Field(record({}, {"format": _FORMAT | None, "verbosity": str | None}), absent=({},)),
    "reasoning": knobs.SETTINGS,
    "include": Field(many(str), absent=EMPTY),
    "store": Field(bool, neutral=(False,)),
    "truncation": Field(Literal["auto", "disabled"], neutral=("disabled",)),
    "service_tier": Field(str, neutral=("auto", "default")),
    "context_management": Field(many(OBJECT), absent=([],)),
    "user": knobs.USER,
    "metadata": knobs.METADATA,
    **dict.fromkeys(("safety_identifier", "prompt_cache_key", "prompt_cache_retention"), knobs.LABEL),
    **dict.fromkeys(("prompt_cache_options", "moderation", "image", "storage_routing"), knobs.SETTINGS),
    "access_programs": Field(Any),
    **dict.fromkeys(("previous_response_id", "conversation", "background", "background_options"), _STORED),
    "prompt": Field(
        never("a saved prompt can bring tools that callgate doesn't see. Send `instructions` and `tools`"),
        absent=(BLANK, {}),
    ),
}

_LOCAL_LACKS = {"top_logprobs", "moderation"}
_LOCAL_IGNORES = {
    *("reasoning", "include", "store", "truncation", "service_tier", "context_management", "image"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "storage_routing"),
    "access_programs",
}

FIELDS = Fields(
    _FIELDS,
    {
        # It turns the request into one for chat, so that API's knobs apply too.
        "llama.cpp": Support(
            lacks={*_LOCAL_LACKS, "n", "n_cmpl"},
            ignores=_LOCAL_IGNORES,
            own={**knobs.SAMPLING_FIELDS, **knobs.LLAMA_CPP_FIELDS},
        ),
        "transformers": Support(
            lacks=_LOCAL_LACKS,
            ignores=_LOCAL_IGNORES,
            own={
                "seed": knobs.SAMPLING_FIELDS["seed"],
                "generation_config": knobs.TRANSFORMERS_FIELDS["generation_config"],
            },
            refuses_unknown=True,
        ),
        "generic": Support(own={**knobs.SAMPLING_FIELDS, **knobs.GENERIC_FIELDS}),
    },
)
