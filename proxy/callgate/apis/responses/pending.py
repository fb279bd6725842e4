"""An item that is kept from the client until it is whole, since it is or may be a call."""

from callgate import jsontext
from callgate.apis.budget import CALL_OVERHEAD, CallBudget
from callgate.apis.responses.forms import form_of
from callgate.errors import unreadable_answer
from callgate.jsontext import JsonObject


class PendingItem:
    __slots__ = ("_budget", "_charged", "_pieces", "_streamed", "is_call", "is_open", "item", "position")

    def __init__(self, item: JsonObject, position: int, budget: CallBudget) -> None:
        self.is_open = self.is_call = True
        self.item: JsonObject = {}
        self.position = position  # How many of the turn's other items came before it.
        self._budget = budget
        self._pieces: list[str] = []
        self._charged = self._streamed = 0
        budget.spend("", CALL_OVERHEAD)
        self.update(item)

    def take_delta(self, event: JsonObject) -> bytes:
        """Gives what the client is sent for it, which is nothing."""
        piece = event.get("delta") or ""
        if not isinstance(piece, str):
            raise unreadable_answer("a piece of a call is not text")
        if piece:
            self._budget.spend("", size := _bytes_in(piece))
            self._pieces.append(piece)
            self._streamed += size
        return b""

    def update(self, given: JsonObject) -> None:
        """Take a later copy of the item, or of some of its fields. What is blank in it changes nothing."""
        item = self.item
        for key, value in given.items():
            if value or key not in item:
                item[key] = value
        streamed = form_of(item["type"]).streamed
        if streamed and given.get(streamed[0]):
            self._pieces.clear()
        # A backend sends each call up to four times over, and that counts once.
        size = _size_of(item, streamed[0] if streamed else "") - CALL_OVERHEAD - self._streamed
        if size > self._charged:
            self._budget.spend("", size - self._charged)
            self._charged = size

    def whole(self) -> JsonObject:
        streamed = form_of(self.item["type"]).streamed
        if streamed and self._pieces:
            start = self.item.get(streamed[0])
            start = start if isinstance(start, str) and start != "{}" else ""  # Some send {} for "none yet".
            self.item[streamed[0]] = jsontext.pair_surrogates(start + "".join(self._pieces))
            self._pieces.clear()
        return self.item


def _size_of(item: JsonObject, text_field: str) -> int:
    """Arguments that are text count as they are, as on the other APIs, and not escaped once more."""
    text = item.get(text_field)
    if not isinstance(text, str):
        return len(jsontext.dumps(item))
    return len(jsontext.dumps({**item, text_field: ""})) + _bytes_in(text)


def _bytes_in(text: str) -> int:
    return len(text.encode(errors="replace"))
