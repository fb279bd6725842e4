"""Untrusted text, made safe to show in a terminal, a log, a header or a line of chat."""

import json
import re

from callgate import jsontext

# Escaping all but plain ASCII is the only rule that no invisible or look-alike character gets past.
_UNSAFE = re.compile(r"[^ -~]")
_UNSAFE_IN_BLOCK = re.compile(r"[^ -~\n]")
_UNSAFE_IN_JSON = re.compile(r"[^ -~]+")


def visible(text: str, *, keep_newlines: bool = False) -> str:
    unsafe = _UNSAFE_IN_BLOCK if keep_newlines else _UNSAFE
    return unsafe.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """For prose that a user reads: every script stays as it is, and what can't be printed is escaped."""
    return "".join(char if char.isprintable() else visible(char) for char in text)


def shortened(text: str, limit: int) -> str:
    """The first `limit` characters, with a mark that says how many were left out."""
    if len(text) <= limit:
        return text
    return f"{text[:limit]}... [{len(text) - limit} more characters]"


def json_line(value: object) -> bytes:
    """One line of a log: JSON in plain ASCII, which reads back as the same value."""
    line = jsontext.dumps(value)
    if not line.isascii() or b"\x7f" in line:
        line = _UNSAFE_IN_JSON.sub(lambda found: json.dumps(found[0])[1:-1], line.decode()).encode()
    return line + b"\n"
