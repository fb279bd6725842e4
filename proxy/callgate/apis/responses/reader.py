"""One turn of the backend's stream, event by event.

The client's events are written afresh from what is understood here. An event of any other type goes no
further: it could carry a call, and the Node SDK's stream helper throws on a type that it doesn't know.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from callgate.apis.budget import CallBudget
from callgate.apis.responses.events import EventWriter
from callgate.apis.responses.forms import CUSTOM, FUNCTION, Form, form_of
from callgate.apis.responses.items import PROGRESS, RELAYED, is_call, type_of
from callgate.apis.responses.output import Output, check_ended
from callgate.apis.responses.parsing import holds_numbers
from callgate.apis.responses.parts import OUTPUT_TEXT, REASONING, SORTS, SUMMARY, Sort, text_of, well_formed
from callgate.apis.responses.pending import PendingItem
from callgate.apis.responses.relayed import Part, RelayedItem
from callgate.apis.responses.roster import Entry, Roster, ids_of
from callgate.apis.sse import read_exactly
from callgate.calls import Turn
from callgate.errors import stream_cut, unreadable_answer
from callgate.jsontext import JsonObject


class TurnReader:
    def __init__(self, output: Output, events: EventWriter, max_call_bytes: int) -> None:
        self.turn: Turn | None = None  # Set when it has ended.
        # Takes a further delta like the last event, and gives the frame for it.
        self.running: Callable[[JsonObject], bytes] | None = None
        self.running_part: Part | None = None  # Whose `relay` that is, if it is text that is running.
        self._output = output
        self._events = events
        self._budget = CallBudget(max_call_bytes)
        self._roster = Roster()
        self._pending: list[PendingItem] = []
        self._last_done: dict[tuple[object, ...], tuple[JsonObject, object]] = {}
        # After a call, transformers starts its message again, and ends it with all of the turn's text.
        self._repeated: set[str] = set()
        self._data = b""

    def read(self, event: JsonObject, data: bytes) -> None:
        self.running = self.running_part = None
        self._data = data
        if handler := _HANDLERS.get(event["type"]):
            handler(self, event)

    def end_at_marker(self) -> None:
        """`[DONE]` is no part of this format, so it ends a turn only if nothing is left half sent."""
        entries = self._roster.entries
        if not entries or any(entry.is_open for entry in entries):
            raise stream_cut()
        self._end({})

    def abandon(self) -> None:
        for entry in self._roster.entries:
            if isinstance(entry, RelayedItem) and entry.is_open:
                entry.abandon()

    def _item_added(self, event: JsonObject) -> None:
        if event.get("item") is None:
            return
        item, index = self._item_in(event), event.get("output_index")
        if item["type"] in RELAYED and self._roster.has_had(item["type"], item.get("id")):
            self._repeated.add(item["id"])
        else:
            self._open(item, index)

    def _item_done(self, event: JsonObject) -> None:
        item, index = self._item_in(event), event.get("output_index")
        ids = ids_of(item)
        entry = self._roster.find(item["type"], ids, index, end=0)
        key = (item["type"], *ids)
        earlier, self._last_done[key] = self._last_done.get(key), (item, index)
        if entry is not None:
            self._close(entry, None if isinstance(entry, RelayedItem) and self._is_repeat(ids) else item)
        elif earlier is None or not _says_the_same(item, index, *earlier):
            self._close(self._open(item, index), item)

    def _text_delta(self, event: JsonObject, sort: Sort) -> None:
        part = self._speaker(event, sort).part(sort, event)
        part.write(event)
        self.running, self.running_part = part.relay, part

    def _text_done(self, event: JsonObject, sort: Sort) -> None:
        self._settle(event, sort, {key: event[key] for key in (sort.text_key, "logprobs") if key in event})

    def _part_done(self, event: JsonObject) -> None:
        given = event.get("part")
        sort = SORTS.get(str(given.get("type"))) if isinstance(given, dict) else None
        if sort and (part := self._settle(event, sort, event["part"])):
            part.close()

    def _annotation(self, event: JsonObject) -> None:
        entry = self._find("message", event)
        if isinstance(entry, RelayedItem):
            (entry.known_part(OUTPUT_TEXT, event) or entry.part(OUTPUT_TEXT, event)).annotate(event)

    def _call_delta(self, event: JsonObject, form: Form) -> None:
        entry = self._find(form.type, event) or self._open_unannounced(form.type, event)
        assert isinstance(entry, PendingItem)
        entry.take_delta(event)
        self.running = entry.take_delta

    def _call_done(self, event: JsonObject, form: Form) -> None:
        entry = self._find(form.type, event)
        if isinstance(entry, PendingItem) and form.streamed:
            entry.update(
                {key: event[key] for key in ("name", form.streamed[0]) if type(event.get(key)) is str}
            )

    def _progress(self, event: JsonObject, item_type: str) -> None:
        if isinstance(entry := self._find(item_type, event), RelayedItem):
            entry.report(event)

    def _audio(self, event: JsonObject) -> None:
        self._events.write(event["type"], event)

    def _ended(self, event: JsonObject, status: str) -> None:
        response = event.get("response") or {}
        if not isinstance(response, dict):
            raise unreadable_answer("its last event has no response")
        if status != "completed":
            response["status"] = status
        check_ended(response)
        items = response.get("output") or []
        if not isinstance(items, list):
            raise unreadable_answer("its `output` is not a list")
        if any(map(holds_numbers, items)):
            items = read_exactly(self._data)["response"]["output"]
        for item in items:
            item["type"] = type_of(item)
        for item, entry in list(self._roster.match(items)):
            if entry is None or entry.is_open:
                self._close(entry or self._open(item, None), item)
        self._end(response)

    def _end(self, response: JsonObject) -> None:
        status = "incomplete" if response.get("status") == "incomplete" else "completed"
        for entry in self._roster.entries:
            if isinstance(entry, RelayedItem) and entry.is_open:
                entry.close(status=status)
            elif isinstance(entry, PendingItem) and entry.is_open:
                # Only text arguments are gathered from deltas. Any other's first copy is not the whole call.
                self._close(entry, {} if form_of(entry.item["type"]).streamed else {"status": "incomplete"})
        calls = [(call.whole(), call.position) for call in self._pending if call.is_call]
        self.turn = self._output.end_turn(response, calls)

    def _item_in(self, event: JsonObject) -> JsonObject:
        item: Any = event.get("item")
        if holds_numbers(item):
            item = read_exactly(self._data)["item"]
        return {**item, "type": type_of(item)}

    def _find(self, item_type: str, event: JsonObject) -> Entry | None:
        item_id = event.get("item_id")
        ids = [item_id] if item_id and type(item_id) is str else []
        return self._roster.find(item_type, ids, event.get("output_index"))

    def _speaker(self, event: JsonObject, sort: Sort) -> RelayedItem:
        entry = self._find(sort.item_type, event) or self._open_unannounced(sort.item_type, event)
        assert isinstance(entry, RelayedItem)
        return entry

    def _settle(self, event: JsonObject, sort: Sort, given: JsonObject) -> Part | None:
        item_id = event.get("item_id")
        is_late = self._roster.has_had(sort.item_type, item_id) and not self._find(sort.item_type, event)
        if is_late or self._is_repeat([str(item_id)]):
            return None
        speaker = self._speaker(event, sort)
        part = speaker.known_part(sort, event)
        if part is None or not (part.is_open or part.text == sort.text_in(given)):
            part = speaker.part(sort, event)
        part.settle(given)
        return part

    def _is_repeat(self, ids: list[str]) -> bool:
        return not self._repeated.isdisjoint(ids)

    def _open_unannounced(self, item_type: str, event: JsonObject) -> Entry:
        return self._open({"type": item_type, "id": event.get("item_id")}, event.get("output_index"))

    def _open(self, item: JsonObject, index: object) -> Entry:
        entry: Entry
        if item["type"] in RELAYED:
            entry = RelayedItem(item, self._output, self._events)
        else:
            entry = PendingItem(item, self._output.said_in_turn, self._budget)
            self._pending.append(entry)
        self._roster.add(entry, item, index)
        return entry

    def _close(self, entry: Entry, given: JsonObject | None) -> None:
        if isinstance(entry, RelayedItem):
            entry.close(given)
            return
        entry.is_open = False
        entry.update(given or {})
        entry.is_call = is_call(entry.item, self._output.toolset.hosted)
        if not entry.is_call:
            RelayedItem(entry.item, self._output, self._events).close()


def _says_the_same(item: JsonObject, index: object, earlier: JsonObject, earlier_index: object) -> bool:
    if item["type"] == "message" and item.get("id"):
        return text_of(well_formed(item)) == text_of(well_formed(earlier))
    return item == earlier and index == earlier_index


_HANDLERS: dict[str, Callable[[TurnReader, JsonObject], None]] = {
    "response.output_item.added": TurnReader._item_added,
    "response.output_item.done": TurnReader._item_done,
    "response.output_text.annotation.added": TurnReader._annotation,
    **{f"{sort.text_events}.delta": partial(TurnReader._text_delta, sort=sort) for sort in SORTS.values()},
    **{f"{sort.text_events}.done": partial(TurnReader._text_done, sort=sort) for sort in SORTS.values()},
    # Other servers' names for the events of reasoning.
    "response.reasoning.delta": partial(TurnReader._text_delta, sort=REASONING),
    "response.reasoning.done": partial(TurnReader._text_done, sort=REASONING),
    **{f"{sort.part_events}.done": TurnReader._part_done for sort in (OUTPUT_TEXT, SUMMARY)},
    "response.function_call_arguments.delta": partial(TurnReader._call_delta, form=FUNCTION),
    "response.function_call_arguments.done": partial(TurnReader._call_done, form=FUNCTION),
    "response.custom_tool_call_input.delta": partial(TurnReader._call_delta, form=CUSTOM),
    "response.custom_tool_call_input.done": partial(TurnReader._call_done, form=CUSTOM),
    **{
        f"response.{item_type}{step}": partial(TurnReader._progress, item_type=item_type)
        for item_type, steps in PROGRESS.items()
        for step in steps
    },
    **{
        f"response.audio.{step}": TurnReader._audio
        for step in ("delta", "done", "transcript.delta", "transcript.done")
    },
    **{
        f"response.{status}": partial(TurnReader._ended, status=status)
        for status in ("completed", "incomplete", "failed", "cancelled")
    },
}
