"""The calls that this replica holds, counted against the limits on them."""

import asyncio
from dataclasses import dataclass

from callgate.approvals.approval import Answer, Approval


@dataclass(frozen=True, slots=True)
class Load:
    calls: int = 0
    request_bytes: int = 0

    def plus(self, calls: int, request_bytes: int) -> "Load":
        return Load(self.calls + calls, self.request_bytes + request_bytes)

    def within(self, limit: "Load") -> bool:
        return self.calls <= limit.calls and self.request_bytes <= limit.request_bytes

    def half(self) -> "Load":
        return Load(max(self.calls // 2, 1), self.request_bytes // 2)


@dataclass(frozen=True, slots=True)
class Hold:
    approval: Approval
    answer: asyncio.Future[Answer]


class Holds:
    def __init__(self) -> None:
        self._holds: dict[str, Hold] = {}
        self._requests: dict[str, Load] = {}
        self._callers: dict[str, Load] = {}
        self._total = Load()

    def __len__(self) -> int:
        return len(self._holds)

    def ids(self) -> list[str]:
        return list(self._holds)

    def has_room(self, approval: Approval, request_bytes: int, limit: Load) -> bool:
        """A named caller gets half of `limit` at most, so that it can't crowd out the others."""
        new_bytes = self._uncounted(approval, request_bytes)
        if not self._total.plus(1, new_bytes).within(limit):
            return False
        if approval.caller is None:
            return True
        return self._callers.get(approval.caller, Load()).plus(1, new_bytes).within(limit.half())

    def add(self, hold: Hold, request_bytes: int) -> None:
        self._holds[hold.approval.id] = hold
        self._count(hold.approval, 1, self._uncounted(hold.approval, request_bytes))

    def pop(self, approval_id: str) -> Hold | None:
        if hold := self._holds.pop(approval_id, None):
            request = self._requests[hold.approval.request_id]
            self._count(hold.approval, -1, -request.request_bytes if request.calls == 1 else 0)
        return hold

    def _uncounted(self, approval: Approval, request_bytes: int) -> int:
        """A request's bytes count once, from its first hold until its last one ends."""
        return 0 if approval.request_id in self._requests else request_bytes

    def _count(self, approval: Approval, calls: int, request_bytes: int) -> None:
        self._total = self._total.plus(calls, request_bytes)
        for loads, key in ((self._requests, approval.request_id), (self._callers, approval.caller)):
            if key is not None and (load := loads.pop(key, Load()).plus(calls, request_bytes)).calls:
                loads[key] = load
