"""The calls that a client would run, read from a reply of any API without callgate's own code."""

import json

from tests.support.asking import CHAT, MESSAGES, Reply


def frames_in(stream: bytes):
    """The JSON of a stream's whole events."""
    *lines, _ = stream.split(b"\n")
    return [json.loads(line[5:]) for line in lines if line.startswith(b"data:") and line != b"data: [DONE]"]


def calls_in(path, frames):
    """(name, arguments) for each call. `frames` is a stream's events, or a list of the one body."""
    read = {CHAT: _chat, MESSAGES: _messages}.get(path, _responses)
    return [(name, json.loads(text)) for name, text in read(frames)]


def _chat(frames):
    for call in Reply.of(frames).tool_calls:
        if "custom" in call:
            yield call["custom"]["name"], json.dumps({"input": call["custom"]["input"]})
        else:
            yield call["function"]["name"], call["function"]["arguments"]


def _messages(frames):
    blocks, pieces = {}, {}
    for frame in frames:
        if len(frames) == 1 and frame["type"] == "message":
            blocks.update(enumerate(frame["content"]))
        elif frame["type"] == "content_block_start":
            blocks[frame["index"]], pieces[frame["index"]] = frame["content_block"], []
        elif frame["type"] == "content_block_delta" and frame["delta"].get("type") == "input_json_delta":
            pieces[frame["index"]].append(frame["delta"]["partial_json"])
    for index, block in blocks.items():
        if block["type"] == "tool_use":
            yield block["name"], "".join(pieces.get(index, ())) or json.dumps(block["input"])


def _responses(frames):
    items = {}
    for frame in frames:
        if len(frames) == 1 and "output" in frame:
            items.update(enumerate(frame["output"]))
        elif frame.get("type") in ("response.output_item.added", "response.output_item.done"):
            items[frame["output_index"]] = frame["item"]
        elif frame.get("type") in ("response.completed", "response.incomplete", "response.failed"):
            items.update(enumerate(frame["response"]["output"]))
    for item in items.values():
        if item["type"] == "function_call":
            yield item["name"], item["arguments"]
        elif item["type"] in ("custom_tool_call", "local_shell_call", "apply_patch_call", "computer_call"):
            yield item["type"], "{}"
