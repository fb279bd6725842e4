"""The sorts of text that a message or a reasoning item holds, and what the format calls each."""

from dataclasses import dataclass

from callgate.apis.responses.items import CALL_FIELDS, may_be_call
from callgate.jsontext import JsonObject


@dataclass(frozen=True, slots=True, eq=False)
class Sort:
    type: str
    item_type: str
    field: str  # The item's list of such parts.
    text_key: str
    text_events: str  # The stems of its events' types.
    part_events: str

    @property
    def index_key(self) -> str:
        return f"{self.field}_index"

    def part(self, given: JsonObject, text: str) -> JsonObject:
        part = {**given, "type": self.type, self.text_key: text}
        if self is OUTPUT_TEXT:
            for key in ("annotations", "logprobs"):
                part[key] = list(part[key]) if isinstance(part.get(key), list) else []
        return part

    def text_in(self, value: JsonObject) -> str:
        text = value.get(self.text_key)
        return text if isinstance(text, str) else ""


_CONTENT = "response.content_part"
OUTPUT_TEXT = Sort("output_text", "message", "content", "text", "response.output_text", _CONTENT)
REFUSAL = Sort("refusal", "message", "content", "refusal", "response.refusal", _CONTENT)
REASONING = Sort("reasoning_text", "reasoning", "content", "text", "response.reasoning_text", _CONTENT)
SUMMARY = Sort(
    "summary_text",
    "reasoning",
    "summary",
    "text",
    "response.reasoning_summary_text",
    "response.reasoning_summary_part",
)
SORTS = {sort.type: sort for sort in (OUTPUT_TEXT, REFUSAL, REASONING, SUMMARY)}

_USUAL_SORTS = {"message": {"content": OUTPUT_TEXT}, "reasoning": {"summary": SUMMARY, "content": REASONING}}
_NOT_COPIED = CALL_FIELDS | {"call_id", "arguments", "content", "summary"}


def parts_of(item: JsonObject) -> list[tuple[str, Sort | None, JsonObject]]:
    """An item's parts, each with its field and its sort. Of the unknown ones, none that may be a call."""
    found: list[tuple[str, Sort | None, JsonObject]] = []
    for field, usual in _USUAL_SORTS.get(item["type"], {}).items():
        parts = item.get(field) or []
        for part in parts if isinstance(parts, list) else [parts]:
            if isinstance(part, str):
                found.append((field, usual, {"text": part}))
            elif not isinstance(part, dict):
                continue
            elif part.get("type") in (usual.type, "text", "output_text"):
                found.append((field, usual, part))
            elif part.get("type") == REFUSAL.type and usual is OUTPUT_TEXT:
                found.append((field, REFUSAL, part))
            elif isinstance(part.get("type"), str) and not may_be_call(part):
                found.append((field, None, part))
    return found


def emptied(item: JsonObject) -> JsonObject:
    """A copy with the fields that its type must have, and with no parts."""
    if item["type"] not in _USUAL_SORTS:
        return dict(item)
    empty = {key: value for key, value in item.items() if key not in _NOT_COPIED}
    if item["type"] == "message":
        empty.update(role="assistant", content=[])
    else:
        empty.update(summary=[], **({"content": []} if item.get("content") else {}))
    return empty


def ended(item: JsonObject, status: str) -> JsonObject:
    """Give an item this status, unless it has a final one, or is of a type that needs none."""
    given = item.get("status")
    if given == "in_progress" or (item["type"] == "message" and given not in ("completed", "incomplete")):
        item["status"] = status
    return item


def well_formed(item: JsonObject) -> JsonObject:
    whole = emptied(item)
    for field, sort, part in parts_of(item):
        whole.setdefault(field, []).append(sort.part(part, sort.text_in(part)) if sort else part)
    return ended(whole, "completed")


def text_of(item: JsonObject) -> str:
    """What a well-formed item says to the user."""
    if item["type"] != "message":
        return ""
    return "".join(OUTPUT_TEXT.text_in(part) or REFUSAL.text_in(part) for part in item["content"])
