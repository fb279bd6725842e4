"""A request put through its checks with no server around them."""

import json

import pytest

from callgate.apis.base import Target
from callgate.apis.chat import ChatRequest
from callgate.errors import Refusal

KINDS = ["llama.cpp", "transformers", "tgi", "generic"]
QUESTION = {"role": "user", "content": "Go on."}


def checked(body, kind="llama.cpp", *, strict=False, external=False, api=ChatRequest):
    raw = json.dumps(body).encode()
    return api(json.loads(raw), raw, Target(kind, external, strict))


def sent(*args, **options):
    """What the backend would get."""
    return json.loads(checked(*args, **options).encode())


def refusal(*args, **options):
    with pytest.raises(Refusal) as caught:
        checked(*args, **options)
    assert caught.value.status == 400
    return caught.value


def chat(**fields):
    return {"model": "m", "messages": [QUESTION], **fields}


def tool(name, **fields):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object"}, **fields}}


def named(name):
    return {"type": "function", "function": {"name": name}}
