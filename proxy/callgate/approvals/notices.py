"""What a webhook's receiver is sent about a new approval."""

import base64
import hmac
import html
import re

from callgate import jsontext
from callgate.approvals import views
from callgate.approvals.approval import Approval
from callgate.jsontext import JsonObject
from callgate.visible import shortened, visible

# What could end a code block, ping or link, on Slack or on a server that takes Slack's format.
_ACTIVE_IN_CHAT = re.compile(r"`|@|(?<=:)/(?=/)")

_SLACK_FIELD_CHARACTERS = 100
_SLACK_CALL_CHARACTERS = 1_500  # With the fields, under the 3,000 that Slack takes in one section.


def json_notice(approval: Approval, link: str) -> JsonObject:
    return {"type": "approval.pending", **views.listing(approval), "url": link}


def slack_notice(approval: Approval, link: str) -> JsonObject:
    fields = {
        "tool": approval.tool.name,
        "rule": approval.rule,
        "reason": approval.reason,
        "caller": approval.caller,
        "model": approval.model,
    }
    lines = [f"{label}: {_inert(text, _SLACK_FIELD_CHARACTERS)}" for label, text in fields.items() if text]
    lines.append(f"arguments: {_inert(jsontext.dumps(approval.arguments).decode(), _SLACK_CALL_CHARACTERS)}")
    details = "\n".join(lines)
    heading = f"A tool call is waiting for approval. <{html.escape(link, quote=False)}|Open it in callgate>"
    return {
        # Slack shows the blocks, and links nothing in plain text. Other servers show `text`.
        "text": f"{heading}\n```\n{details}\n```",
        "blocks": [
            {"type": "section", "text": {"type": "mrkdwn", "text": heading}},
            {"type": "section", "text": {"type": "plain_text", "text": details, "emoji": False}},
        ],
        "unfurl_links": False,
        "unfurl_media": False,
    }


def signature(secret: str, message_id: str, timestamp: str, body: bytes) -> str:
    """The `webhook-signature` header of Standard Webhooks."""
    digest = hmac.digest(_key_in(secret), f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


def _key_in(secret: str) -> bytes:
    encoded = secret.removeprefix("whsec_")
    if encoded != secret:  # It is base64 for certain, so missing padding is forgiven.
        encoded += "=" * (-len(encoded) % 4)
    try:
        return base64.b64decode(encoded, validate=True)
    except ValueError:
        return secret.encode()


def _inert(text: str, limit: int) -> str:
    """`text` with nothing in it that a chat acts on, in about `limit` characters."""
    kept = limit
    while True:
        escaped = _ACTIVE_IN_CHAT.sub(lambda found: f"\\x{ord(found[0]):02x}", visible(shortened(text, kept)))
        escaped = html.escape(escaped, quote=False)
        if len(escaped) <= limit + len(shortened(text, 0)):
            return escaped
        kept //= 2
