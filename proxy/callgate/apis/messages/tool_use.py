"""`tool_use` blocks to calls, and back.

A member of a toolset is judged as `<toolset>.<name>`, and is split again only if it was declared so.
"""

import json
from collections.abc import Collection

from callgate import jsontext
from callgate.apis.budget import CALL_OVERHEAD, CallBudget
from callgate.calls import Call, Draft
from callgate.jsontext import JsonObject

# A provider needs these back: who made the call, and its signature.
_PROVIDER_KEYS = ("caller", "extra_content")


def read_call(block: JsonObject, position: int, budget: CallBudget, *, external: bool) -> Draft:
    """`position` is the number of other blocks before it in its turn."""
    call_id, name, toolset = (_text(block.get(key)) for key in ("id", "name", "toolset_name"))
    kept = {key: block[key] for key in _PROVIDER_KEYS if block.get(key)} if external else {}
    arguments = _input_text(block.get("input"))
    budget.spend(f"{call_id}{name}{toolset}{arguments}{kept or ''}", CALL_OVERHEAD)
    name = f"{toolset}.{name}" if toolset else name
    return Draft(call_id, name, [arguments], {"position": position, "kept": kept})


def write_call(call: Call, toolset_members: Collection[str]) -> JsonObject:
    # Only a follow-up can hold a call with no name, and backends refuse one.
    block = {"type": "tool_use", "id": call.id, "name": call.name or "unnamed", "input": call.arguments}
    if call.name in toolset_members:
        block["toolset_name"], _, block["name"] = call.name.partition(".")
    return {**block, **call.wire.get("kept", {})}


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _input_text(value: object) -> str:
    if value is None or value == {}:
        return ""
    if isinstance(value, str):  # Servers that translate from chat leave the arguments as JSON text.
        return value
    text = jsontext.dumps(value).decode()
    if "\ufffd" in text:  # `dumps` may have replaced half a surrogate pair, and so changed the call.
        unchanged = json.dumps(value, ensure_ascii=False, default=str)
        return unchanged if jsontext.has_surrogate(unchanged) else text
    return text
