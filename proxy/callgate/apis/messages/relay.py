"""The blocks of one streamed turn: calls are kept back, and the rest is relayed as it arrives.

Backends overlap their blocks, leave out starts and stops, and reuse numbers. So a backend's index only
says which block a delta belongs to, and the writer numbers what the client sees.
"""

from callgate import jsontext
from callgate.apis.budget import CallBudget
from callgate.apis.messages.blocks import is_call, refuse_possible_call, words_of
from callgate.apis.messages.tool_use import read_call
from callgate.apis.messages.writer import DELTA_FRAME, PROSE, Block, BlockWriter
from callgate.calls import Draft
from callgate.errors import unreadable_answer
from callgate.jsontext import JsonObject

_PROVIDER_CALLS = ("server_tool_use", "mcp_tool_use")


class BlockRelay:
    def __init__(self, writer: BlockWriter, max_call_bytes: int, *, external: bool) -> None:
        self._writer = writer
        self._budget = CallBudget(max_call_bytes)
        self._external = external
        self._latest = 0  # The index of the last block to start, for events that have none.
        self._blocks: list[Block] = []
        self._drafts: list[Draft] = []
        self._block_at: dict[int, Block] = {}
        self._draft_at: dict[int, Draft] = {}

    def start(self, index: object, content: JsonObject) -> bytes:
        self._latest = at = index if type(index) is int else self._latest
        self._block_at.pop(at, None)
        self._draft_at.pop(at, None)
        if is_call(content):
            draft = read_call(content, len(self._blocks), self._budget, external=self._external)
            self._drafts.append(draft)
            self._draft_at[at] = draft
            return b""
        block = self._add_block(at, content)
        # Text waits for its first piece: Anthropic refuses an empty text block in a history.
        opening = b"" if block.type == "text" else self._writer.enter(block)
        if block.type in PROSE and (words := words_of(content)):
            delta = {"type": f"{block.type}_delta", block.type: words}
            return opening + self.delta({"type": "content_block_delta", "delta": delta})[0]
        return opening

    def delta(self, event: JsonObject) -> tuple[bytes, list[str] | None]:
        """Its frames and, if it was only more words for the open block, where they went."""
        index, delta = event.get("index"), event.get("delta")
        at = index if type(index) is int else self._latest
        if type(delta) is not dict:
            raise unreadable_answer("a delta is not an object")
        sort = delta.get("type")
        if sort == "text_delta":
            block = self._add_words(at, "text", delta)
        elif sort == "input_json_delta":
            block = self._add_input(at, delta.get("partial_json"))
        elif sort == "thinking_delta":
            block = self._add_words(at, "thinking", delta)
        else:
            block = self._add_fields(at, delta)
        if block is None:
            return b"", None
        opening = b"" if block is self._writer.open else self._writer.enter(block)
        event["index"] = block.index
        is_plain = sort in ("text_delta", "thinking_delta") and not opening and not block.half
        return opening + DELTA_FRAME % jsontext.dumps_piece(event), block.pieces if is_plain else None

    def stop(self, index: object, *, incomplete: bool = False) -> bytes:
        at = index if type(index) is int else self._latest
        if incomplete and (draft := self._draft_at.get(at)):
            draft.wire["incomplete"] = True
        block = self._block_at.get(at)
        if block is None or block is not self._writer.open:
            return b""
        block.incomplete = incomplete
        return self._writer.close()

    def result(self) -> tuple[list[Draft], list[JsonObject]]:
        """The turn's calls, and its other blocks."""
        drafts = [draft for draft in self._drafts if "incomplete" not in draft.wire]
        for draft in drafts:
            if any(map(str.strip, draft.pieces[1:])):  # Deltas replace the start's `input`, as in the SDKs.
                del draft.pieces[0]
        return drafts, [block.whole() for block in self._blocks if not block.incomplete]

    def _add_block(self, at: int, start: JsonObject) -> Block:
        self._block_at[at] = block = Block(start)
        self._blocks.append(block)
        return block

    def _prose_block(self, at: int, sort: str) -> Block:
        block = self._block_at.get(at)
        return block if block is not None and block.type == sort else self._add_block(at, {"type": sort})

    def _add_words(self, at: int, sort: str, delta: JsonObject) -> Block | None:
        """Like the other `_add` methods, gives the block if the client is to get the delta."""
        block = self._prose_block(at, sort)
        words = delta.get(sort)
        if type(words) is not str:
            if words is not None:
                raise unreadable_answer("a delta's text is not a string")
            return None
        if block.half or not words.isascii():
            words, block.half = block.half + words, ""
            if "\ud800" <= words[-1] <= "\udbff":
                words, block.half = words[:-1], words[-1]
            delta[sort] = words
        block.pieces.append(words)
        return block if words or block is self._writer.open else None

    def _add_input(self, at: int, piece: object) -> Block | None:
        if not isinstance(piece, str):
            raise unreadable_answer("a piece of a call's input is not a string")
        if draft := self._draft_at.get(at):
            if piece:
                self._budget.spend(piece)
                draft.pieces.append(piece)
            return None
        block = self._block_at.get(at)
        if block is None or block.type not in _PROVIDER_CALLS:
            raise unreadable_answer("it has input for a call that never started")
        block.pieces.append(piece)
        return block

    def _add_fields(self, at: int, delta: JsonObject) -> Block | None:
        if delta.get("type") == "signature_delta":
            block = self._prose_block(at, "thinking")
            if not delta.get("signature"):  # llama-server sends an empty one after all the other blocks.
                return block if block is self._writer.open else None
            block.fields["signature"] = delta["signature"]
        elif delta.get("type") == "citations_delta":
            block = self._prose_block(at, "text")
            block.fields.setdefault("citations", []).append(delta.get("citation"))
        elif at in self._block_at and at not in self._draft_at:
            if delta.get("type") != "compaction_delta":
                refuse_possible_call(delta)
            block = self._block_at[at]
            if block.type not in PROSE:
                block.fields |= {key: value for key, value in delta.items() if key != "type"}
        else:
            raise unreadable_answer("it has an unknown delta for a call, or for no block")
        return block
