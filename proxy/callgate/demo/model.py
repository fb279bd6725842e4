"""A stand-in for a model. It proposes one call, and apologises if it is told no."""

import asyncio
from collections.abc import AsyncIterator, Iterator

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from callgate import jsontext
from callgate.apis import sse
from callgate.jsontext import JsonObject

NAME = "scripted-model"

_CODE = 'import shutil\nshutil.rmtree("build")'
_SECONDS_PER_WORD = 0.03


def scripted_model() -> Starlette:
    return Starlette(
        routes=[Route("/v1/models", _models), Route("/v1/chat/completions", _chat, methods=["POST"])]
    )


async def _models(_: Request) -> Response:
    return JSONResponse({"object": "list", "data": [{"id": NAME, "object": "model"}]})


async def _chat(request: Request) -> Response:
    was_refused = (await request.json())["messages"][-1]["role"] == "tool"
    return StreamingResponse(_stream(was_refused), media_type="text/event-stream")


async def _stream(was_refused: bool) -> AsyncIterator[bytes]:
    for choice in _choices(was_refused):
        yield sse.frame({"id": "demo", "object": "chat.completion.chunk", "model": NAME, "choices": [choice]})
        await asyncio.sleep(_SECONDS_PER_WORD)
    yield sse.END


def _choices(was_refused: bool) -> Iterator[JsonObject]:
    text = (
        "Understood. I have left the folder as it is." if was_refused else "I will remove the build folder."
    )
    for word in text.split():
        yield {"index": 0, "delta": {"content": f"{word} "}}
    if not was_refused:
        function = {"name": "python", "arguments": jsontext.dumps({"code": _CODE}).decode()}
        yield {"index": 0, "delta": {"tool_calls": [{"index": 0, "id": "call_0", "function": function}]}}
    yield {"index": 0, "delta": {}, "finish_reason": "stop" if was_refused else "tool_calls"}
