"""A reply that isn't streamed."""

from collections.abc import Sequence

from callgate import jsontext
from callgate.apis import sse
from callgate.apis.base import WholeReply
from callgate.apis.budget import CallBudget
from callgate.apis.responses.items import is_call, type_of
from callgate.apis.responses.output import Output, check_ended
from callgate.apis.responses.parsing import holds_numbers
from callgate.apis.responses.parts import well_formed
from callgate.apis.responses.pending import PendingItem
from callgate.apis.sse import read_exactly
from callgate.calls import Call, Turn
from callgate.errors import unreadable_answer


class ResponsesWhole(WholeReply):
    def __init__(self, output: Output, max_call_bytes: int) -> None:
        self._output = output
        self._max_call_bytes = max_call_bytes

    def read_turn(self, body: bytes) -> Turn:
        response = sse.read_object(b"", body)
        check_ended(response)
        if not isinstance(response.get("output"), list):
            raise unreadable_answer("it has no `output` list")
        output, budget = self._output, CallBudget(self._max_call_bytes)
        items = response["output"]
        if any(map(holds_numbers, items)):
            items = read_exactly(body)["output"]
        calls = []
        for item in items:
            item["type"] = type_of(item)
            if is_call(item, output.toolset.hosted):
                calls.append((PendingItem(item, output.said_in_turn, budget).whole(), output.said_in_turn))
            else:
                output.add(well_formed(item))
        return output.end_turn(response, calls)

    def say(self, line: str) -> bytes:
        self._output.add(self._output.line(line))
        return b""

    def finish(self, released: Sequence[Call]) -> bytes:
        for call in released:
            self._output.release(call)
        return jsontext.dumps(self._output.final())
