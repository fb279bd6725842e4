"""What a quick parse of the backend's JSON leaves to be made sure of."""

from callgate import jsontext
from callgate.apis.responses.forms import CUSTOM, FUNCTION
from callgate.apis.responses.items import RELAYED, type_of
from callgate.errors import unreadable_answer
from callgate.jsontext import JsonObject

# An event's fields are written again inside a snapshot, and must still be within what can be written.
_MAX_DEPTH = 240
TOO_SHORT_TO_BE_DEEP = 2 * _MAX_DEPTH


def check_depth(value: JsonObject, data: bytes) -> None:
    if data.count(b"[") + data.count(b"{") > _MAX_DEPTH:
        try:
            jsontext.check_depth(value, _MAX_DEPTH)
        except ValueError as error:
            raise unreadable_answer(str(error)) from None


def holds_numbers(item: JsonObject) -> bool:
    """Whether it may be a call whose arguments are values, not text: a quick parse may have rounded them."""
    item_type = type_of(item)
    if item_type == FUNCTION.type:
        return not isinstance(item.get("arguments"), str | None)
    return item_type != CUSTOM.type and item_type not in RELAYED


def exactly(data: bytes) -> JsonObject:
    """An event or a body that has been read once already, with every digit of its numbers."""
    try:
        value: JsonObject = jsontext.loads_exact(data)
    except ValueError as error:
        raise unreadable_answer(str(error)) from None
    return value
