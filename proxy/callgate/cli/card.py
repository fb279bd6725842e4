"""An approval, laid out for a terminal.

Whatever a model or a caller wrote is escaped, and wrapped here behind a margin. So it can't move the cursor,
and no line of it can pass for one of ours.
"""

import os
import sys
import time
from collections.abc import Iterator

from callgate import jsontext
from callgate.jsontext import JsonObject
from callgate.visible import shortened, visible

_BOLD, _DIM, _YELLOW = "1", "2", "33"
_LABEL_WIDTH = 9
_NARROWEST = 30


def render(
    approval: JsonObject,
    *,
    width: int = 80,
    colour: bool = False,
    limit: int | None = None,
    now: float | None = None,
) -> str:
    """`approval` is as the admin API lists it. Past `limit` characters a value is cut, with a mark."""
    page = _Page(max(width, _NARROWEST), colour, limit)
    left = _duration(approval["expires_at"] - (time.time() if now is None else now))
    lines = [
        *page.field("call", approval["tool_name"], _BOLD),
        *page.field("id", f"{approval['id']}  (expires in {left})"),
        *page.field("from", _origin(approval)),
        *page.field("prompt", approval["prompt"]),
        *page.field("held by", _grounds(approval), _YELLOW),
    ]
    if len(approval["parts"]) > 1:
        for part in approval["parts"]:
            if part["decision"] != "allow":
                lines += page.field("because", f"{part['text']}  [{part['rule'] or 'no rule'}]", _YELLOW)
    # The arguments come last, next to the question, where a long prompt can't push them off the screen.
    return "\n".join([*lines, *page.arguments(approval["arguments"])])


def render_ending(ending: JsonObject) -> str:
    by = f" by {ending['answered_by'] or 'its caller'}" if ending["answered_as"] else ""
    reason = f": {ending['answer_reason']}" if ending["answer_reason"] else ""
    return visible(f"{ending['id']} {ending['ending']}{by}{reason}")


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


class _Page:
    def __init__(self, width: int, colour: bool, limit: int | None) -> None:
        self._width = width
        self._colour = colour
        self._limit = limit

    def field(self, label: str, text: str, style: str | None = None) -> Iterator[str]:
        for row in _rows(visible(self._cut(text)), self._width - _LABEL_WIDTH):
            yield self._styled(label.ljust(_LABEL_WIDTH), _DIM) + self._styled(row, style)
            label = ""

    def arguments(self, arguments: JsonObject) -> Iterator[str]:
        if not arguments:
            yield self._styled("(no arguments)", _DIM)
        for name, value in arguments.items():
            is_text = isinstance(value, str)
            heading = f"{jsontext.dumps(self._cut(name)).decode()}{'' if is_text else ' (JSON)'}:"
            yield from (self._styled(f"- {row}", _DIM) for row in _rows(visible(heading), self._width - 2))
            yield from self._block(value if is_text else jsontext.dumps(value).decode())

    def _block(self, text: str) -> Iterator[str]:
        for line in visible(self._cut(text), keep_newlines=True).split("\n"):
            margin = "  | "
            for row in _rows(line, self._width - len(margin)) or [""]:
                yield self._styled(margin, _DIM) + self._styled(row, _BOLD)
                margin = "  : "  # The same line, continued. A line break would start a new command.

    def _cut(self, text: str) -> str:
        return text if self._limit is None else shortened(text, self._limit)

    def _styled(self, text: str, style: str | None) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._colour and style else text


def _rows(text: str, width: int) -> list[str]:
    """Not `textwrap`, which drops and merges spaces."""
    return [text[start : start + width] for start in range(0, len(text), width)]


def _origin(approval: JsonObject) -> str:
    keys = {"caller": "caller", "user": "user", "model": "model", "session": "session_id"}
    return ", ".join(f"{word} {approval[key]}" for word, key in keys.items() if approval[key])


def _grounds(approval: JsonObject) -> str:
    if approval["approver"] == "caller":
        return "the caller's own flag"
    judge = f"rule {approval['rule']}" if approval["rule"] else "the policy"
    return f"{judge}: {approval['reason']}" if approval["reason"] else judge


def _duration(seconds: float) -> str:
    minutes, rest = divmod(max(round(seconds), 0), 60)
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"
