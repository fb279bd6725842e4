"""Approvals and verdicts as the admin API, webhooks and the terminal get them."""

import time
from typing import Literal

from callgate import jsontext
from callgate.approvals.approval import Answer, Approval
from callgate.calls import Part, Verdict
from callgate.jsontext import JsonObject
from callgate.visible import shortened

Ending = Literal["allowed", "denied", "expired", "withdrawn"]

_SUMMARY_CHARACTERS = 500


def listing(approval: Approval) -> JsonObject:
    return {
        "id": approval.id,
        "tool_name": approval.tool.name,
        "arguments": approval.arguments,
        # JavaScript rounds large numbers as it parses them, so a page must show and edit the text.
        "arguments_text": jsontext.dumps(approval.arguments).decode(),
        "approver": approval.approver,
        "rule": approval.rule,
        "reason": approval.reason,
        "line": approval.line,
        "parts": [_part(part) for part in approval.parts],
        "caller": approval.caller,
        "user": approval.user,
        "model": approval.model,
        "backend": approval.backend,
        "session_id": approval.session_id,
        "request_id": approval.request_id,
        "position": approval.position,
        "prompt": approval.prompt,
        "can_remember": approval.can_remember,
        "created_at": approval.created_at,
        "expires_at": approval.expires_at,
    }


def ended(approval: Approval, ending: Ending, answer: Answer) -> JsonObject:
    """How an approval ended. It outlives the request, so every text in it is short."""
    arguments = approval.arguments if answer.arguments is None else answer.arguments
    texts = {
        "tool_name": approval.tool.name,
        "summary": jsontext.dumps(arguments).decode(),
        "rule": approval.rule,
        "caller": approval.caller,
        "model": approval.model,
        "answered_by": answer.name,
        "answer_reason": answer.reason,
    }
    return {
        "id": approval.id,
        "ending": ending,
        **{key: text and shortened(text, _SUMMARY_CHARACTERS) for key, text in texts.items()},
        "answered_as": answer.role,
        "edited": answer.arguments is not None,
        "created_at": approval.created_at,
        "ended_at": time.time(),
    }


def explanation(verdict: Verdict) -> JsonObject:
    return {
        "decision": str(verdict.decision),
        "rule": verdict.rule,
        "reason": verdict.reason,
        "line": verdict.line,
        "parts": [_part(part) for part in verdict.parts],
    }


def _part(part: Part) -> JsonObject:
    return {
        "text": part.text,
        "start": part.start,
        "end": part.end,
        "decision": str(part.decision),
        "rule": part.rule,
        "reason": part.reason,
    }
