"""Request bodies of a given shape, for any of the three APIs."""

import json

from tests.support.asking import BODIES, CHAT, MESSAGES, RESPONSES, TOOLS

PATHS = (CHAT, RESPONSES, MESSAGES)
JSON = {"Content-Type": "application/json"}


def body(path, messages=None, tools=TOOLS, **fields):
    if messages:
        fields["input" if path == RESPONSES else "messages"] = messages
    return json.dumps(BODIES[path](tools, **fields), separators=(",", ":")).encode()


def conversation(count, characters):
    """Turn and turn about, ending with the user's."""
    text = ("Some words. " * characters)[:characters]
    return [{"role": "assistant" if left % 2 else "user", "content": text} for left in range(count)][::-1]


def picture(path, size):
    data = "QUJD" * (size // 4)
    part = {
        CHAT: {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}},
        RESPONSES: {"type": "input_image", "image_url": f"data:image/png;base64,{data}"},
        MESSAGES: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
    }[path]
    return [{"role": "user", "content": [part]}]
