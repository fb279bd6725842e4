"""What must hold for every chat reply, whatever the backend sent."""

from tests.support.turns import Turn


def assert_well_formed(reply, *, streamed):
    """One id, one role, one finish and one end marker; and calls in their normal form."""
    assert (reply.status, reply.error) == (200, None)
    assert len({frame["id"] for frame in reply.objects}) == 1
    assert [delta["role"] for delta in reply.deltas if delta.get("role")] == ["assistant"]
    [finish] = reply.finishes
    assert (finish == "tool_calls") == bool(reply.tool_calls)
    if streamed:
        assert reply.frames.index("[DONE]") == len(reply.frames) - 1
        assert reply.choices[-1]["finish_reason"] == finish
        entries = [entry for delta in reply.deltas for entry in delta.get("tool_calls") or []]
        assert all(type(entry["index"]) is int for entry in entries)
        assert [call["index"] for call in reply.tool_calls] == list(range(len(reply.tool_calls)))
    for call in reply.tool_calls:
        assert call.keys() - {"index"} == {"id", "type", "function"}
        assert call["function"].keys() == {"name", "arguments"}
        assert call["type"] == "function"
        assert call["id"]
    assert len({call["id"] for call in reply.tool_calls}) == len(reply.tool_calls)


def assert_accepted_when_sent_back(callgate, backend, request, reply):
    said = {"role": "assistant", "content": reply.text, "tool_calls": reply.tool_calls}
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in reply.tool_calls]
    backend.script(Turn("Thanks."))
    again = callgate.ask({**request, "messages": [*request["messages"], said, *results]})
    assert (again.error, again.text) == (None, "Thanks.")
