"""A turn and the results of its calls, as the items that a follow-up adds to `input`."""

import re
from collections import defaultdict
from collections.abc import Sequence

from callgate.apis.responses.forms import FUNCTION, MCP_APPROVAL, form_of
from callgate.apis.responses.parts import text_of
from callgate.calls import Call, Turn
from callgate.jsontext import JsonObject

_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")


def turn_items(turn: Turn, results: Sequence[str], *, as_functions: bool) -> list[JsonObject]:
    """The turn's items in the order that they came, since reasoning belongs with the item after it."""
    calls: dict[int, list[JsonObject]] = defaultdict(list)
    answers = []
    for call, result in zip(turn.calls, results, strict=True):
        item = _as_sent(call, as_functions=as_functions)
        calls[call.wire["position"]].append(item)
        answer = form_of(item["type"]).answer
        assert answer is not None
        answers += answer(item, result)
    items: list[JsonObject] = []
    for position, said in enumerate(turn.said):
        # Where items become chat messages, text after a call would come between it and its result.
        items += () if as_functions else calls.pop(position, ())
        if said["type"] != "message" or text_of(said):
            items.append(said)
    return [*items, *(item for rest in calls.values() for item in rest), *answers]


def without_store(items: list[JsonObject]) -> list[JsonObject]:
    """With `store: false` a provider refuses every id but those of items that carry their own content."""
    kept = []
    for item in items:
        if item["type"] == "reasoning":
            if item.get("encrypted_content") or item.get("content"):
                kept.append(item)
        elif item["type"] in ("message", FUNCTION.type):
            kept.append({key: value for key, value in item.items() if key != "id"})
        else:
            kept.append(item)
    return kept


def _as_sent(call: Call, *, as_functions: bool) -> JsonObject:
    item: JsonObject = call.wire["item"]
    form = form_of(item["type"])
    if form is MCP_APPROVAL and not as_functions:
        return item
    if form is FUNCTION and isinstance(item.get("name"), str) and item["name"].strip():
        return {**item, "call_id": call.id, "arguments": call.text, "status": "completed"}
    if form is not FUNCTION and form.answer and not call.flaw and not as_functions:
        return {**item, "call_id": call.id, "status": "completed"}
    # Every backend takes a function's call and its result, whatever the function.
    name = _NOT_IN_NAMES.sub("_", call.name.replace(".", "__"))[:64] or "unknown"
    return {"type": FUNCTION.type, "call_id": call.id, "name": name, "arguments": call.text}
