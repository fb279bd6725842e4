"""Untrusted text, made safe to show in a terminal, a log, a header or a line of chat."""

import re

# Escaping all but plain ASCII is the only rule that no invisible or look-alike character gets past.
_UNSAFE = re.compile(r"[^ -~]")
_UNSAFE_IN_BLOCK = re.compile(r"[^ -~\n]")


def visible(text: str, *, keep_newlines: bool = False) -> str:
    unsafe = _UNSAFE_IN_BLOCK if keep_newlines else _UNSAFE
    return unsafe.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shortened(text: str, limit: int) -> str:
    """The first `limit` characters, with a mark that says how many were left out."""
    if len(text) <= limit:
        return text
    return f"{text[:limit]}... [{len(text) - limit} more characters]"
