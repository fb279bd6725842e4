"""Request bodies for the three APIs, and a plain reader of what comes back."""

import json
from dataclasses import dataclass

import httpx

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"


def schema(**types):
    """An object's schema with these arguments, all required: `schema(code="string")`."""
    properties = {name: {"type": sort} for name, sort in types.items()}
    return {"type": "object", "properties": properties, "required": list(types)}


TOOLS = {
    "python": schema(code="string"),
    "terminal": schema(command="string"),
    "weather": schema(city="string"),
}


def chat_body(tools=TOOLS, **fields):
    """`tools` maps names to schemas. Every body asks for a stream unless `stream=False`."""
    declared = [{"type": "function", "function": {"name": n, "parameters": s}} for n, s in tools.items()]
    return _body(declared, {"messages": [{"role": "user", "content": "Go on."}], **fields})


def responses_body(tools=TOOLS, **fields):
    declared = [{"type": "function", "name": n, "parameters": s} for n, s in tools.items()]
    return _body(declared, {"input": "Go on.", **fields})


def messages_body(tools=TOOLS, **fields):
    declared = [{"name": n, "input_schema": s} for n, s in tools.items()]
    return _body(declared, {"messages": [{"role": "user", "content": "Go on."}], "max_tokens": 100, **fields})


BODIES = {CHAT: chat_body, RESPONSES: responses_body, MESSAGES: messages_body}


def _body(tools, fields):
    return {"model": "m", "stream": True, **({"tools": tools} if tools else {}), **fields}


def frames_of(response):
    """The `data` of each event as it arrives: JSON, or the string `[DONE]`."""
    rest = b""
    for data in response.iter_bytes():
        *lines, rest = (rest + data).split(b"\n")  # Not `iter_lines`, which also splits on U+2028.
        for line in lines:
            if line.startswith(b"data:"):
                text = line.removeprefix(b"data:").strip().decode()
                yield text if text == "[DONE]" else json.loads(text)


def signal_in(frame):
    """The `tool_start`, `tool_args` or `tool_end` event that rides on a frame of any API, or None."""
    signal = frame.get("callgate", frame) if isinstance(frame, dict) else {}
    return signal if signal.get("type") in ("tool_start", "tool_args", "tool_end") else None


def read_until_held(frames):
    """Read up to the next hold, and give its `tool_start` event."""
    return next(s for s in map(signal_in, frames) if s and s.get("awaiting_confirmation"))


def read_until_text(frames, text):
    """Read a chat stream up to the frame that completes this text."""
    seen = []
    for frame in frames:
        seen.append(frame)
        if text in Reply.of(seen).text:
            return
    raise AssertionError(f"The stream ended without {text!r}: {seen}")


@dataclass
class Reply:
    """A finished response. `frames` holds a stream's events, or the one JSON body.

    From `choices` on, the properties read Chat Completions. The official SDKs read the other APIs.
    """

    status: int
    headers: httpx.Headers
    frames: list

    @classmethod
    def of(cls, frames):
        """The rest of a stream that `Callgate.stream` opened."""
        return cls(200, httpx.Headers(), list(frames))

    @property
    def json(self):
        [body] = self.frames
        return body

    @property
    def objects(self):
        return [frame for frame in self.frames if isinstance(frame, dict)]

    @property
    def error(self):
        """The `error` object of the envelope or of an error event, or None."""
        return next((frame["error"] for frame in self.objects if frame.get("error")), None)

    def signals(self, sort=None):
        return [s for s in map(signal_in, self.frames) if s and sort in (None, s["type"])]

    @property
    def outcomes(self):
        return [signal["outcome"] for signal in self.signals("tool_end")]

    @property
    def choices(self):
        return [choice for frame in self.objects for choice in frame.get("choices") or []]

    @property
    def deltas(self):
        return [choice.get("delta") or choice.get("message") or {} for choice in self.choices]

    @property
    def text(self):
        return "".join(delta.get("content") or "" for delta in self.deltas)

    @property
    def tool_calls(self):
        """The calls in wire form, merged as a naive client would: by `index`, joining every string."""
        merged = {}
        for delta in self.deltas:
            for position, entry in enumerate(delta.get("tool_calls") or []):
                _merge(merged.setdefault(entry.get("index", position), {}), entry)
        return list(merged.values())

    @property
    def calls(self):
        """(name, arguments) for each released call."""
        return [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in self.tool_calls]

    @property
    def finishes(self):
        return [choice["finish_reason"] for choice in self.choices if choice.get("finish_reason")]

    @property
    def usage(self):
        return next((frame["usage"] for frame in reversed(self.objects) if frame.get("usage")), None)


def _merge(into, entry):
    for key, value in entry.items():
        if isinstance(value, dict):
            _merge(into.setdefault(key, {}), value)
        elif isinstance(value, str):
            into[key] = into.get(key, "") + value
        else:
            into[key] = value
