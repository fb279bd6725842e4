"""A line as a row of simple commands."""

import re
from dataclasses import dataclass

from callgate.policy.shell.words import LITERAL_WORD, NEEDS_READING, literal_value

RESERVED_WORDS = frozenset(
    [
        "!",
        "[[",
        "]]",
        "case",
        "coproc",
        "do",
        "done",
        "elif",
        "else",
        "esac",
        "fi",
        "for",
        "function",
        "if",
        "in",
        "select",
        "then",
        "until",
        "while",
    ]
)

_WORD = re.compile(LITERAL_WORD)
_QUIET_REDIRECT = r"(?:[12&]?>>? ?/dev/null|[12]?>&[12])"
_PLAIN_STATEMENT = re.compile(
    rf"[ \t\n]*+(({LITERAL_WORD}(?:[ \t]++(?![0-9]>){LITERAL_WORD})*+)(?:[ \t]++{_QUIET_REDIRECT})*+)"
    r"[ \t]*+(?:(&&|\|\||\|)|[;\n][ \t\n]*+|\Z)"
)


@dataclass(slots=True)
class Statement:
    start: int
    end: int
    joiner: str  # The operators since the statement before, with ";" for a newline or the line's start.
    words: list[str]
    inputs: tuple[str, ...] = ()  # Files after `<`.
    doubt: str | None = None


def plain_statements(line: str, most: int) -> list[Statement] | None:
    """Literal words joined by `|`, `&&`, `||` or `;` need no tree. None for any other line."""
    statements: list[Statement] = []
    position, joiner = 0, ";"
    while found := _PLAIN_STATEMENT.match(line, position):
        text = found[2]
        words = list(map(literal_value, _WORD.findall(text))) if NEEDS_READING.search(text) else text.split()
        if words[0] in RESERVED_WORDS:
            return None
        statements.append(Statement(found.start(1), found.end(1), joiner, words))
        position, joiner = found.end(), found[3] or ";"
        if (position == len(line) and joiner == ";") or len(statements) > most:
            return statements
    return None
