"""An ordinary chat client, which shows what it gets and runs nothing."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

import httpx

from callgate import jsontext
from callgate.apis import sse
from callgate.errors import reported_failure
from callgate.jsontext import JsonObject
from callgate.visible import visible

Decide = Callable[[], Awaitable[str]]

_MAX_EVENT_BYTES = 2**20

_PYTHON = {
    "name": "python",
    "description": "Run Python code",
    "parameters": {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
}


class DemoClient:
    def __init__(self, http: httpx.AsyncClient, decide: Decide) -> None:
        self._http = http
        self._decide = decide
        self._deciding: dict[str, asyncio.Task[None]] = {}
        self._one_at_a_time = asyncio.Lock()

    async def ask(self, prompt: str) -> None:
        print(f"\nuser:  {prompt}\nmodel: ", end="", flush=True)
        calls: list[JsonObject] = []
        try:
            async for chunk in self._chunks(prompt):
                await self._show_event(chunk)
                for choice in chunk["choices"]:
                    print(
                        visible(choice["delta"].get("content") or "", keep_newlines=True), end="", flush=True
                    )
                    calls += choice["delta"].get("tool_calls", [])
        finally:
            for task in self._deciding.values():
                task.cancel()
        for call in calls:
            function = call["function"]
            print(visible(f"  The client got the call: {function.get('name', '')} {function['arguments']}"))
        print(
            "  A real client would run it now. This one runs nothing."
            if calls
            else "\n  The client got no call."
        )

    async def _chunks(self, prompt: str) -> AsyncIterator[JsonObject]:
        body = {
            "model": await self._first_model(),
            "messages": [{"role": "user", "content": prompt}],
            "tools": [{"type": "function", "function": _PYTHON}],
            "parallel_tool_calls": False,
            "temperature": 0,
            "max_tokens": 1024,
            "stream": True,
            "confirm_code_execution": True,
        }
        async with self._http.stream("POST", "/v1/chat/completions", json=body) as response:
            if response.is_error:
                raise reported_failure(jsontext.loads(await response.aread()))
            reader = sse.EventReader(_MAX_EVENT_BYTES)
            async for received in response.aiter_bytes():
                for name, data in reader.feed(received):
                    if data != sse.DONE:
                        yield sse.read_object(name, data)

    async def _first_model(self) -> str | None:
        listed = sse.read_object(b"", (await self._http.get("/v1/models")).content).get("data")
        return listed[0]["id"] if listed else None

    async def _show_event(self, chunk: JsonObject) -> None:
        if chunk.get("type") == "tool_start":
            code = visible(
                str((chunk["arguments"] or {}).get("code", "(too long to show)")), keep_newlines=True
            )
            print(f"\n\n  callgate is holding a call to {visible(chunk['tool_name'])}:\n")
            print("".join(f"    | {line}\n" for line in code.split("\n")), flush=True)
            self._deciding[chunk["tool_call_id"]] = asyncio.create_task(self._confirm(chunk["approval_id"]))
        elif chunk.get("type") == "tool_end":
            if task := self._deciding.pop(chunk["tool_call_id"], None):
                task.cancel()  # If it is still asking, the answer came from the console.
                await asyncio.wait([task])
            print(f"\n  Outcome: {chunk['outcome']}", flush=True)

    async def _confirm(self, approval_id: str) -> None:
        async with self._one_at_a_time:
            answer = {"approval_id": approval_id, "decision": await self._decide()}
        await asyncio.shield(self._http.post("/api/inference/tool-confirm", json=answer))
