"""What a quick parse of the backend's JSON leaves to be made sure of."""

from callgate.apis.responses.forms import CUSTOM, FUNCTION
from callgate.apis.responses.items import RELAYED, type_of
from callgate.jsontext import JsonObject


def holds_numbers(item: JsonObject) -> bool:
    """Whether it may be a call whose arguments are values, not text: a quick parse may have rounded them."""
    item_type = type_of(item)
    if item_type == FUNCTION.type:
        return not isinstance(item.get("arguments"), str | None)
    return item_type != CUSTOM.type and item_type not in RELAYED
