"""Valid requests that use much of each API, and ways to spoil them."""

from tests.support.asking import CHAT, MESSAGES, RESPONSES, chat_body, messages_body, responses_body, schema

COMPLETIONS = "/v1/completions"
MISSING = object()
JUNK = [MISSING, None, True, False, 0, -1, 1.5, 2**70, "", " ", "x", "\ud800", [], [None], [[]], [{}], {}]
JUNK += [{"type": None}, {"type": []}, {"type": "x"}, {"\ud800": 1}, "function", "none", "tool", "developer"]

_FLAGS = {
    "confirm_code_execution": False,
    "session_id": "s",
    "enabled_tools": ["python"],
    "attribution": {"team": "a"},
    "routing": {"priority": "bulk"},
    "temperature": 0.5,
    "top_p": 1,
}
_SAMPLING = {"seed": 1, "stop": ["x"], "n": 1, "max_tokens": 9, "stream_options": {"include_usage": True}}
_CALL = {"name": "weather", "arguments": '{"city": "Brest"}'}
_IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}

VALID = {
    CHAT: chat_body(
        {"weather": schema(city="string")},
        messages=[
            {"role": "system", "content": "Be brief.", "name": "a"},
            {"role": "user", "content": [{"type": "text", "text": "Rain?"}, _IMAGE]},
            {
                "role": "assistant",
                "content": None,
                "reasoning_content": "Look it up.",
                "refusal": None,
                "weight": 1,
                "tool_calls": [{"id": "c", "type": "function", "index": 0, "function": _CALL}],
            },
            {"role": "tool", "tool_call_id": "c", "content": "Rain."},
        ],
        tool_choice={"type": "function", "function": {"name": "weather"}},
        parallel_tool_calls=False,
        response_format={"type": "text"},
        user="u",
        metadata={"a": "b"},
        **_SAMPLING,
        **_FLAGS,
    ),
    COMPLETIONS: {"model": "m", "prompt": "Rain?", "stream": True, "echo": False, **_SAMPLING, **_FLAGS},
    RESPONSES: responses_body(
        {"weather": schema(city="string")},
        instructions="Be brief.",
        input=[
            {"role": "user", "content": [{"type": "input_text", "text": "Rain?"}]},
            {"type": "function_call", "call_id": "c", **_CALL},
            {"type": "function_call_output", "call_id": "c", "output": "Rain."},
        ],
        tool_choice={"type": "function", "name": "weather"},
        text={"format": {"type": "text"}},
        max_output_tokens=99,
        **_FLAGS,
    ),
    MESSAGES: messages_body(
        {"weather": schema(city="string")},
        system=[{"type": "text", "text": "Be brief."}],
        messages=[
            {"role": "user", "content": "Rain?"},
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c", "name": "weather", "input": {}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "Rain."}]},
        ],
        tool_choice={"type": "tool", "name": "weather"},
        metadata={"user_id": "u"},
        **_FLAGS,
    ),
}


def places(value, path=()):
    """The path of every value inside this one, and of one new key in each object."""
    if isinstance(value, dict):
        yield (*path, "surplus")
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield (*path, step)
            yield from places(value[step], (*path, step))


def mutated(value, path, junk):
    """A copy with `junk` at this path."""
    step, *rest = path
    copy = value.copy()
    copy[step] = mutated(value[step], rest, junk) if rest else junk
    if copy[step] is MISSING:
        del copy[step]
    return copy
