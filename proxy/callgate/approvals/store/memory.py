"""The store of a single process."""

import time
from collections import OrderedDict, deque

from callgate.approvals.approval import Answer, Approval
from callgate.approvals.changes import Added, Ended
from callgate.approvals.store.base import RECENT_KEPT, Grant, Store
from callgate.jsontext import JsonObject

MAX_GRANTS = 10_000  # Past it the oldest is forgotten, which only means that a person is asked again.


class MemoryStore(Store):
    def __init__(self) -> None:
        super().__init__()
        self._pending: dict[str, Approval] = {}
        self._recent: deque[JsonObject] = deque(maxlen=RECENT_KEPT)
        self._grants: OrderedDict[str, tuple[Grant, float]] = OrderedDict()

    async def add(self, approval: Approval) -> None:
        self._pending[approval.id] = approval
        self.changes.publish(Added(approval.id))

    def remove(self, approval_id: str, record: JsonObject) -> None:
        del self._pending[approval_id]
        self._recent.appendleft(record)
        self.changes.publish(Ended(record))

    async def get(self, approval_id: str) -> Approval | None:
        return self._pending.get(approval_id)

    async def pending(self) -> list[Approval]:
        return list(self._pending.values())

    async def recent(self) -> list[JsonObject]:
        return list(self._recent)

    async def deliver(self, approval_id: str, answer: Answer) -> bool:
        return self.take(approval_id, answer)

    async def remember(self, fingerprint: str, grant: Grant, seconds: float) -> None:
        self._grants[fingerprint] = grant, time.time() + seconds
        self._grants.move_to_end(fingerprint)
        if len(self._grants) > MAX_GRANTS:
            self._grants.popitem(last=False)

    async def recall(self, fingerprint: str) -> Grant | None:
        grant, until = self._grants.get(fingerprint, (None, 0))
        return grant if time.time() < until else None

    async def healthy(self) -> bool:
        return True
