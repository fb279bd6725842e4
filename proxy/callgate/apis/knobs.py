"""Top-level fields that several APIs share: OpenAI's sampling knobs, and each backend kind's own."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator
from pydantic import Field as Limits

from callgate import jsontext
from callgate.apis.checks import EMPTY, Field, Request, drop, invalid, put, rename
from callgate.apis.shapes import FALSE, OBJECT, described, either, integer, many, never, number, record, text

_MOST_TOKENS = 1_048_576
_INT64 = 2**63

MODEL = Field(text(256))
TEMPERATURE = Field(number(0), strict=number(0, 2))
SETTINGS = Field(OBJECT, absent=EMPTY)
LABEL = Field(str, absent=EMPTY)
TOP_P = Field(number(0, 1))
TOKEN_LIMIT = Field(
    described(either(integer(1, _MOST_TOKENS), integer(-1, -1)), f"1 to {_MOST_TOKENS}, or -1 for no limit"),
    strict=integer(1, _MOST_TOKENS),
)
# Some clients, Open WebUI among them, describe the user with an object.
USER = Field(either(str, record({"id": str})), strict=str)
METADATA = Field(
    Annotated[
        dict[Annotated[str, Limits(max_length=64)], Annotated[str, Limits(max_length=512)]],
        Limits(max_length=16),
    ],
    absent=({},),
)

# OpenAI's ways to steer calls that callgate doesn't serve, whichever API they are sent to.
CALL_FIELDS = {
    "max_tool_calls": Field(integer(0), external_only=True),
    "functions": Field(never("declare them in `tools`"), absent=([],)),
    "function_call": Field(
        never("send `tool_choice`"), absent=(*EMPTY, "none", "auto"), code="invalid_functions"
    ),
}

_TOKEN_BIASES: Any = Annotated[
    dict[Annotated[str, Limits(pattern=r"^[0-9]+$")], Annotated[float, Limits(ge=-100, le=100)]],
    Limits(fail_fast=True),
]
_FLAG = Field(bool)
_COUNT = Field(integer(-1, 2**31 - 1))
_REAL = Field(number())
_SHARE = Field(number(0, 1))
_STRINGS = Field(many(str), absent=())
_ANY = Field(Any, absent=())

SAMPLING_FIELDS = {
    "temperature": TEMPERATURE,
    "top_p": TOP_P,
    "max_tokens": TOKEN_LIMIT,
    "presence_penalty": Field(number(-2, 2), neutral=(0,)),
    "frequency_penalty": Field(number(-2, 2), neutral=(0,)),
    "seed": Field(integer(-_INT64, 2 * _INT64 - 1)),
    # Whitespace is a real stop sequence.
    "stop": Field(either(str, many(str)), strict=either(str, many(str, most=4)), absent=("", [])),
    "logit_bias": Field(described(_TOKEN_BIASES, "an object of token ids and -100 to 100"), absent=({},)),
    "n": Field(integer(1, 128), absent=(), neutral=(1,)),
}

LLAMA_CPP_FIELDS = {
    **dict.fromkeys(("top_k", "n_keep", "n_discard", "n_indent", "n_probs", "n_cache_reuse"), _COUNT),
    **dict.fromkeys(("min_keep", "repeat_last_n", "dry_allowed_length", "dry_penalty_last_n"), _COUNT),
    **dict.fromkeys(("n_predict", "id_slot", "thinking_budget_tokens", "t_max_predict_ms"), _COUNT),
    **dict.fromkeys(("min_p", "xtc_probability"), _SHARE),
    **dict.fromkeys(("typical_p", "typ_p", "top_n_sigma", "xtc_threshold", "repeat_penalty"), _REAL),
    **dict.fromkeys(("dynatemp_range", "dynatemp_exponent", "dry_multiplier", "dry_base"), _REAL),
    **dict.fromkeys(("mirostat_tau", "mirostat_eta", "adaptive_target", "adaptive_decay"), _REAL),
    **dict.fromkeys(("cache_prompt", "ignore_eos", "timings_per_token", "return_progress"), _FLAG),
    **dict.fromkeys(("return_tokens", "post_sampling_probs", "backend_sampling"), _FLAG),
    **dict.fromkeys(("add_generation_prompt", "reasoning_control"), _FLAG),
    "continue_final_message": Field(either(bool, str)),
    "mirostat": Field(integer(0, 2)),
    "samplers": Field(either(str, many(str))),
    "dry_sequence_breakers": _STRINGS,
    "reasoning_format": Field(Literal["none", "auto", "deepseek", "deepseek-legacy"]),
    "chat_template_kwargs": SETTINGS,
    "grammar": Field(str),
    "json_schema": Field(OBJECT),
    "lora": Field(many(OBJECT)),
    "response_fields": _STRINGS,
    "n_cmpl": SAMPLING_FIELDS["n"],
    # It also takes text for a token, `false` for a ban, and a list of pairs.
    "logit_bias": Field(
        described(
            either(dict[str, Annotated[float, Limits(ge=-100, le=100)] | FALSE], many(many(Any, 2, 2))),
            "an object of tokens and -100 to 100, or a list of such pairs",
        ),
        absent=({}, []),
    ),
}


def _check_generation_config(config: str) -> str:
    """transformers hands these settings to `generate` as they are."""
    settings = jsontext.loads_exact(config)
    if not isinstance(settings, dict):
        raise ValueError("send a JSON object, as a string")
    if settings.keys() & {"custom_generate", "trust_remote_code"}:
        raise ValueError("leave out `custom_generate` and `trust_remote_code`, which load code")
    if settings.get("num_return_sequences") not in (None, 1):
        raise ValueError("leave out `num_return_sequences`, since only one answer comes back")
    return config


TRANSFORMERS_FIELDS = {
    "generation_config": Field(Annotated[str, AfterValidator(_check_generation_config)]),
    "chat_template_kwargs": SETTINGS,
    # It adds 1 and uses the sum as a repetition penalty, which has to be positive.
    "frequency_penalty": Field(Annotated[float, Limits(gt=-1, le=2)]),
}

# What vLLM, Ollama and the hosted APIs add. They differ on the values, and check them themselves.
GENERIC_FIELDS = dict.fromkeys(
    (
        *("top_k", "min_p", "top_a", "repetition_penalty", "length_penalty", "min_tokens", "ignore_eos"),
        *("stop_token_ids", "include_stop_str_in_output", "skip_special_tokens", "prompt_logprobs"),
        *("chat_template_kwargs", "add_generation_prompt", "continue_final_message", "cache_salt"),
        *("structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar"),
        *("keep_alive", "options", "think", "thinking", "enable_thinking", "include_reasoning", "provider"),
    ),
    _ANY,
)


def adapt_sampling(request: Request) -> None:
    """Restate `SAMPLING_FIELDS`, once checked, in the forms that this backend takes."""
    body, kind = request.body, request.target.kind
    if isinstance(stops := body.get("stop"), list) and "" in stops:  # It would match before the first token.
        if any(stops):
            put(request, "stop", [stop for stop in stops if stop])
        else:
            drop(request, "stop")
    if kind == "llama.cpp":
        _adapt_to_llama_cpp(request)
        return
    for name in ("max_tokens", "max_completion_tokens", "max_output_tokens"):
        if body.get(name) == -1:  # Only llama.cpp reads it as "no limit".
            drop(request, name)
    if kind == "transformers" and "logit_bias" in body:  # It fails on an integer.
        body["logit_bias"] = {token: float(bias) for token, bias in body["logit_bias"].items()}
        request.original = None
    if kind == "tgi":
        _adapt_to_tgi(request)


def _adapt_to_llama_cpp(request: Request) -> None:
    if "n_cmpl" in request.body:  # Its own name for `n`, which wins.
        rename(request, "n_cmpl", "n")
    if "grammar" in request.body and "json_schema" in request.body:
        raise invalid("grammar", "can't be applied together with `json_schema`. Send one of them")


def _adapt_to_tgi(request: Request) -> None:
    body = request.body
    if body.get("top_p") in (0, 1):  # It refuses both ends: 1 is its default, and 0 is the likeliest token.
        if body["top_p"] == 0:
            put(request, "temperature", 0)
        drop(request, "top_p")
    if body.get("presence_penalty") == 0:  # It adds 2 and uses the sum as a repetition penalty.
        drop(request, "presence_penalty")
    if "max_completion_tokens" in body:
        rename(request, "max_completion_tokens", "max_tokens")
    if isinstance(body.get("stop"), str):
        put(request, "stop", [body["stop"]])
    if body.get("seed", 0) < 0:  # Its seeds are unsigned.
        put(request, "seed", body["seed"] + 2 * _INT64)


def read_user(request: Request) -> str | None:
    """The end user's id, from a checked `USER`. A provider takes only the id."""
    user = request.body.get("user")
    if isinstance(user, dict):
        user = user["id"]
        if request.target.external:
            put(request, "user", user)
    return user
