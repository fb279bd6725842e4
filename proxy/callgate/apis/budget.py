"""The limit on how much of a turn's calls is held in memory."""

from callgate.errors import BackendFault

# Each call costs this much beside its text, so that endless empty calls reach the limit too.
CALL_OVERHEAD = 256


class CallBudget:
    __slots__ = ("_left", "_limit")

    def __init__(self, limit: int) -> None:
        self._limit = self._left = limit

    def spend(self, text: str, overhead: int = 0) -> None:
        self._left -= overhead + (len(text) if text.isascii() else len(text.encode(errors="replace")))
        if self._left < 0:
            raise BackendFault(
                "tool_calls_too_large", f"The turn's calls are larger than {self._limit} bytes."
            )
