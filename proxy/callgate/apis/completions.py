"""A raw completions request. It makes no structured calls, so it is checked and its answer relayed as is."""

from callgate import jsontext
from callgate.apis import knobs
from callgate.apis.base import Target
from callgate.apis.checks import (
    BLANK,
    STREAM,
    STREAM_OPTIONS,
    Field,
    Fields,
    Support,
    check_stream,
    require,
)
from callgate.apis.shapes import OBJECT, TEXT, described, either, integer, many, never
from callgate.jsontext import JsonObject

_TOKENS = many(integer(0), least=1)
_CHAT_ONLY = never("it belongs to `/v1/chat/completions`")


def _prompt(*further_forms: object) -> Field:
    """A blank one is valid: an editor sends it for a cursor at the start of a file."""
    forms = either(str, many(str, least=1), _TOKENS, many(_TOKENS, least=1), *further_forms)
    return Field(
        described(forms, "a string, token ids, or a list of either"),
        strict=described(either(TEXT, many(TEXT, least=1)), "a string that isn't blank, or a list of such"),
        absent=(),
    )


_FIELDS = {
    **knobs.SAMPLING_FIELDS,
    "model": knobs.MODEL,
    "prompt": _prompt(),
    "suffix": Field(str, absent=("",)),
    "echo": Field(bool, neutral=(False,)),
    "best_of": Field(integer(1, 20), neutral=(1,)),
    "logprobs": Field(integer(0, 20), absent=(BLANK, False)),
    "user": knobs.USER,
    "stream": STREAM,
    "stream_options": STREAM_OPTIONS,
    "max_tool_calls": Field(never("this route makes no calls")),
    "messages": Field(_CHAT_ONLY, absent=([],), code="invalid_message"),
    **dict.fromkeys(("tools", "functions"), Field(_CHAT_ONLY, absent=([],), code="invalid_tools")),
    **dict.fromkeys(
        ("tool_choice", "function_call"),
        Field(_CHAT_ONLY, absent=(BLANK, {}, "none", "auto"), code="invalid_tools"),
    ),
    "parallel_tool_calls": Field(_CHAT_ONLY, absent=(BLANK, False), code="invalid_tools"),
}

FIELDS = Fields(
    _FIELDS,
    {
        "llama.cpp": Support(
            {"suffix", "echo", "best_of"},
            # It also takes text mixed with tokens, and prompts that carry images.
            own={
                **knobs.LLAMA_CPP_FIELDS,
                "prompt": _prompt(OBJECT, many(either(str, int, _TOKENS, OBJECT), least=1)),
            },
        ),
        "transformers": Support(
            {"echo", "best_of", "logprobs", "n", "presence_penalty", "logit_bias"},
            own={
                **{
                    name: knobs.TRANSFORMERS_FIELDS[name]
                    for name in ("generation_config", "frequency_penalty")
                },
                "prompt": Field(str, TEXT, absent=("",)),  # It answers 500 to an empty one.
            },
            refuses_unknown=True,
        ),
        "tgi": Support(
            {"suffix", "echo", "best_of", "logprobs", "n", "presence_penalty", "logit_bias"},
            own={"repetition_penalty": knobs.GENERIC_FIELDS["repetition_penalty"]},
        ),
        "generic": Support(own=knobs.GENERIC_FIELDS),
    },
)


class CompletionsRequest:
    """The constructor runs the checks, and raises a `Refusal`."""

    path = "/v1/completions"

    def __init__(self, body: JsonObject, original: bytes | None, target: Target) -> None:
        self.body = body
        self.original = original
        self.target = target
        self.ignored: list[str] = []
        FIELDS.check(self)
        knobs.adapt_sampling(self)
        self.stream = check_stream(self)
        require(self, "prompt", "the text to continue")

    def encode(self) -> bytes:
        return self.original or jsontext.dumps(self.body)
