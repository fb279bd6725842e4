"""A held call, and the answer to it."""

from dataclasses import dataclass
from typing import Literal

from callgate.calls import Part, Tool
from callgate.jsontext import JsonObject

Role = Literal["caller", "operator"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Approval:
    """All that any replica needs to show a held call, and to judge an edit of it."""

    id: str
    request_id: str  # The approvals of one turn share it, and `created_at`.
    position: int  # Among its turn's calls.
    tool: Tool
    declared: tuple[str, ...]  # The names of all the request's tools, which can make this one a code tool.
    arguments: JsonObject
    approver: Role  # Whose wish holds it. A caller may not allow what the operator holds.
    rule: str | None
    reason: str | None
    line: str | None
    parts: tuple[Part, ...]
    caller: str | None
    user: str | None
    model: str | None
    backend: str
    session_id: str | None
    prompt: str  # What the user last asked, shortened.
    created_at: float
    expires_at: float

    @property
    def can_remember(self) -> bool:
        """With neither, an answer given for one client would cover all of them."""
        return bool(self.caller or self.session_id)


@dataclass(frozen=True, slots=True)
class Answer:
    decision: Literal["allow", "deny", "expire"]
    role: Role | None = None  # None when nobody answered.
    name: str | None = None  # The approver's or the caller's, for the audit log.
    reason: str | None = None
    arguments: JsonObject | None = None  # An approver's edit.
