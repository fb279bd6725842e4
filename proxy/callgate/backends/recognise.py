"""Which program is this backend? Asked with GETs that load no model."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus

from callgate.errors import BackendFault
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
    unanswered = list(_SIGNS)
    # Twice: the backend may have come up just after the one question that would have told.
    for path in (*_SIGNS, *_SIGNS):
        if path not in unanswered:
            continue
        try:
            probe = await get(path)
        except BackendFault:
            continue
        if kind := _kind_in(probe, _SIGNS[path]):
            return kind
        if probe.status not in _NOT_THERE_YET:
            unanswered.remove(path)
    return "generic" if len(unanswered) < len(_SIGNS) else None


def _kind_in(probe: Probe, signs: dict[Kind, tuple[bytes, ...]]) -> Kind | None:
    if probe.server == b"llama.cpp":  # On every answer, also while it loads or wants a key.
        return "llama.cpp"
    found = (kind for kind, marks in signs.items() if any(mark in probe.body for mark in marks))
    return next(found, None) if probe.status == HTTPStatus.OK else None
