"""The events that a client gets: named, numbered, and gathered until they are taken."""

from callgate import jsontext
from callgate.apis import sse
from callgate.apis.responses.forms import FORMS
from callgate.jsontext import JsonObject


class EventWriter:
    __slots__ = ("_frames", "sequence_number")

    def __init__(self) -> None:
        self.sequence_number = 0
        self._frames: list[bytes] = []

    def write(self, event_type: str, event: JsonObject) -> None:
        """`event_type` is always one of callgate's own choosing. `event` is changed."""
        event["type"] = event_type
        event["sequence_number"] = self.sequence_number
        self._frames.append(b"event: %b\ndata: %b\n\n" % (event_type.encode(), jsontext.dumps(event)))
        self.sequence_number += 1

    def take(self) -> bytes:
        frames = b"".join(self._frames)
        self._frames.clear()
        return frames

    def write_call(self, item: JsonObject, output_index: int) -> None:
        form = FORMS.get(item["type"])
        started = {**item, "status": "in_progress"} if "status" in item else item
        if form is None or form.streamed is None:
            self.write("response.output_item.added", {"output_index": output_index, "item": started})
        else:
            field, stem = form.streamed
            place = {"item_id": item["id"], "output_index": output_index}
            started[field] = ""
            self.write("response.output_item.added", {"output_index": output_index, "item": started})
            for piece in sse.pieces(item[field]):
                self.write(f"{stem}.delta", {**place, "delta": piece})
            self.write(f"{stem}.done", {**place, "name": item["name"], field: item[field]})
        self.write("response.output_item.done", {"output_index": output_index, "item": item})
