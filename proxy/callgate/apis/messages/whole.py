"""A reply that isn't streamed: the blocks of all its turns, in one message."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from callgate import jsontext
from callgate.apis.base import WholeReply, set_apart
from callgate.apis.budget import CallBudget
from callgate.apis.messages.blocks import is_call, text_block, words_of
from callgate.apis.messages.tally import Tally, further_fields, message_head
from callgate.apis.messages.tool_use import read_call, write_call
from callgate.apis.sse import MAX_DEPTH, read_object
from callgate.calls import Call, Draft, Turn
from callgate.errors import unreadable_answer
from callgate.jsontext import JsonObject


class MessagesWhole(WholeReply):
    def __init__(
        self, model: str, max_call_bytes: int, *, external: bool, toolset_members: Collection[str] = ()
    ) -> None:
        self._model = model
        self._max_call_bytes = max_call_bytes
        self._external = external
        self._toolset_members = toolset_members
        self._tally = Tally()
        self._fields: JsonObject = {}
        self._content: list[JsonObject] = []

    def read_turn(self, body: bytes) -> Turn:
        message = _read_message(body)
        blocks = message.get("content")
        if not isinstance(blocks, list):
            raise unreadable_answer("it has no list of content blocks")
        self._tally.note_usage(message.get("usage"))
        self._tally.note_message(message)
        self._fields |= further_fields(message) | {"id": self._fields.get("id") or message.get("id")}
        drafts, said = self._sort(blocks)
        # Anthropic closes the JSON of a call that it cut off, so nothing shows what is missing.
        if self._external and self._tally.interrupted and drafts and is_call(blocks[-1]):
            drafts[-1].pieces.clear()
        self._content += said
        return self._tally.end_turn(drafts, said)

    def say(self, line: str) -> bytes:
        before = next((block["text"] for block in reversed(self._content) if block["type"] == "text"), "")
        self._content.append(text_block(set_apart(line, before)))
        return b""

    def finish(self, released: Sequence[Call]) -> bytes:
        message = message_head(self._fields, self._model)
        message["content"] = self._content + [write_call(call, self._toolset_members) for call in released]
        message |= self._tally.stop(released=bool(released))
        message["usage"] = self._tally.usage
        return jsontext.dumps(message)

    def _sort(self, blocks: list[JsonObject]) -> tuple[list[Draft], list[JsonObject]]:
        budget = CallBudget(self._max_call_bytes)
        drafts: list[Draft] = []
        said: list[JsonObject] = []
        for block in blocks:
            if is_call(block):
                drafts.append(read_call(block, len(said), budget, external=self._external))
            elif block["type"] != "text" or words_of(block):  # Anthropic refuses empty text in a history.
                said.append(block)
        return drafts, said


def _read_message(body: bytes) -> JsonObject:
    """The numbers in a call's input keep every digit, also those too large for a quick parse."""
    with suppress(ValueError):
        message = jsontext.loads_exact(body)
        jsontext.check_depth(message, MAX_DEPTH)
        if isinstance(message, dict) and not message.get("error") and message.get("type") != "error":
            return message
    read_object(b"", body)  # Raises the backend's own error, or says what is wrong with the text.
    raise unreadable_answer("a number in it is out of range")
