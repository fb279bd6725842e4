"""Which program is this backend? Asked with GETs that load no model."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus

from callgate.kinds import Kind

# What a load balancer answers for a backend that isn't up yet.
_NOT_THERE_YET = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)

# A route, a kind, and text that only this kind has in that route's answer.
_SIGNS: dict[str, dict[Kind, tuple[bytes, ...]]] = {
    "/props": {"llama.cpp": (b'"default_generation_settings"', b'"total_slots"', b'"build_info"')},
    "/info": {"tgi": (b"text-generation-router", b'"max_total_tokens"')},
    "/v1/models": {"llama.cpp": (b'"llamacpp"',)},
    "/openapi.json": {"transformers": (b'"/load_model"',)},
}


@dataclass(frozen=True, slots=True)
class Probe:
    status: int
    server: bytes | None
    body: bytes


async def recognise(get: Callable[[str], Awaitable[Probe]]) -> Kind | None:
    """None while the answers aren't the backend's own."""
    settled = False
    for path, signs in _SIGNS.items():
        probe = await get(path)
        if probe.server == b"llama.cpp":  # On every answer, also while it loads or wants a key.
            return "llama.cpp"
        for kind, marks in signs.items():
            if probe.status == HTTPStatus.OK and any(mark in probe.body for mark in marks):
                return kind
        settled = settled or probe.status not in _NOT_THERE_YET
    return "generic" if settled else None
