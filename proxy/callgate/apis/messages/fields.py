"""A Messages request's top-level fields, and what each kind of backend makes of them."""

from typing import Any, Literal

from callgate.apis import knobs
from callgate.apis.checks import (
    BLANK,
    CHECKED_APART,
    STREAM,
    Field,
    Fields,
    Request,
    Support,
    ignore,
    not_applied,
)
from callgate.apis.shapes import OBJECT, TEXT, described, either, integer, many, number, record, tagged

_STORED_TURNS = "left out: a turn that the provider stores would hold calls that weren't released"

_FORMAT = record({"type": str})
_PARALLEL = {"disable_parallel_tool_use": bool | None}
_CHOICES = {
    **{mode: record({"type": str}, _PARALLEL, closed=True) for mode in ("auto", "any", "none")},
    "tool": record({"type": str, "name": TEXT}, _PARALLEL, closed=True),
}

_FIELDS = {
    "model": knobs.MODEL,
    "messages": CHECKED_APART,
    "system": Field(either(str, many(record({"type": Literal["text"], "text": str}))), absent=("", [])),
    "stream": STREAM,
    # 0 fills the provider's prompt cache, and generates nothing.
    "max_tokens": Field(either(knobs.TOKEN_LIMIT.shape, integer(0, 0)), strict=integer(0)),
    "temperature": Field(number(0), strict=number(0, 1)),
    "top_p": knobs.TOP_P,
    "top_k": Field(integer(-1), strict=integer(0)),
    "stop_sequences": Field(many(str), absent=([],)),
    "tools": Field(Any, absent=([],)),
    "tool_choice": Field(tagged("type", _CHOICES), absent=(BLANK, {})),
    **knobs.CALL_FIELDS,
    "mcp_servers": Field(many(record({"name": TEXT})), absent=([],)),
    "thinking": Field(record({"type": str}, {"budget_tokens": integer(0) | None}), absent=({},)),
    "output_config": Field(record({}, {"effort": str | None, "format": _FORMAT | None}), absent=({},)),
    "output_format": Field(_FORMAT, absent=({},)),  # What `output_config.format` was called at first.
    "metadata": Field(record({}, {"user_id": str | None}), absent=({},)),
    "container": Field(either(str, OBJECT)),
    "service_tier": Field(str, neutral=("auto", "standard_only")),
    "speed": Field(str, neutral=("standard",)),
    "inference_geo": Field(str),
    "server_timeout_minutes": Field(integer(1)),
    "betas": Field(many(str), absent=([],)),
    "thread": Field(described(None, _STORED_TURNS)),
    "resumption": Field(described(record({"type": Literal["disabled"]}), _STORED_TURNS)),
    **dict.fromkeys(("cache_control", "context_management", "compaction", "diagnostics"), knobs.SETTINGS),
    **dict.fromkeys(("billing_policy", "fallbacks", "fallback_credit_token"), Field(Any)),
}

FIELDS = Fields(
    _FIELDS,
    {
        "llama.cpp": Support(
            lacks={"output_format", "container", "compaction"},
            ignores={
                *("service_tier", "speed", "inference_geo", "server_timeout_minutes", "context_management"),
                *("diagnostics", "billing_policy", "fallbacks", "fallback_credit_token", "betas"),
            },
            own={"chat_template_kwargs": knobs.SETTINGS, "max_tokens": knobs.TOKEN_LIMIT},
        ),
        "generic": Support(own={"chat_template_kwargs": knobs.SETTINGS}),
    },
)


def check_output_config(request: Request) -> bool:
    """Whether the request asks for structured output. llama-server reads nothing in `output_config`."""
    config = request.body.get("output_config", {})
    if request.target.kind == "llama.cpp" and any(config.values()):
        if config.get("format"):
            raise not_applied("output_config", request.target)
        ignore(request, "output_config")
    return bool(config.get("format")) or "output_format" in request.body
