"""An item that goes to the client as it arrives, with whatever events the backend left out supplied."""

from collections import defaultdict, deque

from callgate import jsontext
from callgate.apis.responses.events import EventWriter
from callgate.apis.responses.items import CALL_FIELDS, without_calls
from callgate.apis.responses.output import Output
from callgate.apis.responses.parts import OUTPUT_TEXT, Sort, emptied, ended, parts_of
from callgate.errors import unreadable_answer
from callgate.jsontext import JsonObject


class Part:
    """One run of text in an item."""

    __slots__ = ("_body", "_delta_type", "_events", "_half", "_head", "_pieces", "_place", "is_open", "sort")

    def __init__(self, sort: Sort, place: JsonObject, events: EventWriter) -> None:
        self.sort = sort
        self.is_open = True
        self._place = place
        self._events = events
        self._body = sort.part({}, "")
        self._pieces: list[str] = []
        self._half = ""  # Of a surrogate pair, until the other half comes.
        self._delta_type = f"{sort.text_events}.delta"
        self._head = f"event: {self._delta_type}\ndata: %b\n\n".encode()
        events.write(f"{sort.part_events}.added", {**place, "part": self._body})

    def relay(self, event: JsonObject) -> bytes:
        """The frame for a delta. This runs for every token, and so goes past the writer's list."""
        if not CALL_FIELDS.isdisjoint(event):
            event = without_calls(event)
        event["type"] = self._delta_type
        event.update(self._place)
        self._add(event)
        events = self._events
        event["sequence_number"] = events.sequence_number
        frame = self._head % jsontext.dumps_piece(event)
        events.sequence_number += 1
        return frame

    @property
    def plain_texts(self) -> list[str] | None:
        """Where a delta's text goes, unless half a character is waiting for its other half."""
        return None if self._half else self._pieces

    def write(self, event: JsonObject) -> None:
        self._add(event)
        self._events.write(self._delta_type, {**event, **self._place})

    def annotate(self, event: JsonObject) -> None:
        annotations = self._body["annotations"]
        place = {**self._place, "annotation_index": len(annotations)}
        annotations.append(event.get("annotation"))
        if self.is_open:
            self._events.write("response.output_text.annotation.added", {**event, **place})

    def settle(self, given: JsonObject) -> None:
        """Take the backend's last word on this part, and send any text that no delta has carried."""
        so_far, text = self.text, self.sort.text_in(given)
        if self.is_open and len(text) > len(so_far) and text.startswith(so_far):
            self.write({"delta": text[len(so_far) :]})
        self._pieces = [text or so_far]
        annotations = given.get("annotations") or self._body.get("annotations")
        self._body = {**self._body, **given, **({"annotations": annotations} if annotations else {})}

    def close(self) -> None:
        if not self.is_open:
            return
        self.is_open = False
        sort, body = self.sort, self.body
        done = {key: body[key] for key in (sort.text_key, "logprobs") if key in body}
        self._events.write(f"{sort.text_events}.done", {**self._place, **done})
        self._events.write(f"{sort.part_events}.done", {**self._place, "part": body})

    @property
    def text(self) -> str:
        return jsontext.pair_surrogates("".join(self._pieces))

    @property
    def body(self) -> JsonObject:
        return self.sort.part(self._body, self.text)

    def _add(self, event: JsonObject) -> None:
        delta = event.get("delta")
        if type(delta) is not str:
            if delta is not None:
                raise unreadable_answer("a delta is not text")
            delta = event["delta"] = ""
        self._pieces.append(delta)
        if self._half or not delta.isascii():
            delta = self._half + delta
            self._half = delta[-1:] if "\ud800" <= delta[-1:] <= "\udbff" else ""
            event["delta"] = delta.removesuffix(self._half)
        if "logprobs" not in event and self.sort is OUTPUT_TEXT:
            event["logprobs"] = ()


class RelayedItem:
    def __init__(self, item: JsonObject, output: Output, events: EventWriter) -> None:
        self.is_open = True
        self._output = output
        self._events = events
        self._item = emptied(item)
        if item["type"] == "message":
            self._item["status"] = "in_progress"
        self._index = output.add(self._item)
        self._place = {"item_id": self._item["id"], "output_index": self._index}
        self._parts: dict[str, list[Part]] = defaultdict(list)  # By field.
        self._latest: dict[tuple[Sort, object], Part] = {}  # By sort and the backend's index.
        events.write("response.output_item.added", {"output_index": self._index, "item": self._item})

    def part(self, sort: Sort, event: JsonObject) -> Part:
        """The open part that an event is about."""
        part = self.known_part(sort, event)
        if part is None or not part.is_open:
            part = self._latest[sort, _index_in(event, sort)] = self._latest[sort, None] = self._open(sort)
        return part

    def known_part(self, sort: Sort, event: JsonObject) -> Part | None:
        return self._latest.get((sort, _index_in(event, sort)))

    def report(self, event: JsonObject) -> None:
        """Pass on the progress of the provider's own work."""
        self._events.write(event["type"], {**event, **self._place})

    def close(self, given: JsonObject | None = None, status: str = "completed") -> None:
        """`given` is the backend's last word on the item, and `status` stands in if it has none."""
        self.is_open = False
        unknown_parts = self._settle_parts(given) if given else []
        for parts in self._parts.values():
            for part in parts:
                part.close()
        item = self._with_parts({**self._item, **emptied(given)} if given else self._item, status)
        for field, body in unknown_parts:
            item.setdefault(field, []).append(body)
        self._output.items[self._index] = item
        self._events.write("response.output_item.done", {"output_index": self._index, "item": item})

    def abandon(self) -> None:
        """Leave what has arrived in the output, with no further event."""
        self._output.items[self._index] = self._with_parts(self._item, "incomplete")

    def _open(self, sort: Sort) -> Part:
        parts = self._parts[sort.field]
        parts.append(Part(sort, {**self._place, sort.index_key: len(parts)}, self._events))
        return parts[-1]

    def _settle_parts(self, given: JsonObject) -> list[tuple[str, JsonObject]]:
        streamed: dict[Sort, deque[Part]] = defaultdict(deque)
        for parts in self._parts.values():
            for part in parts:
                streamed[part.sort].append(part)
        unknown = []
        for field, sort, body in parts_of(given):
            if sort is None:
                unknown.append((field, body))
            else:
                (streamed[sort].popleft() if streamed[sort] else self._open(sort)).settle(body)
        return unknown

    def _with_parts(self, item: JsonObject, status: str) -> JsonObject:
        item = ended({**emptied(item), "id": self._item["id"]}, status)
        for field, parts in self._parts.items():
            item[field] = [part.body for part in parts]
        return item


def _index_in(event: JsonObject, sort: Sort) -> int | None:
    index = event.get(sort.index_key)
    return index if isinstance(index, int) else None
