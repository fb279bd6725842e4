"""A line as a row of simple commands."""

import re
from dataclasses import dataclass

from callgate.policy.shell.words import LITERAL_WORD, NEEDS_READING, Vague, literal_value

_KEYWORDS = "! [[ ]] case coproc do done elif else esac fi for function if in select then until while"
RESERVED_WORDS = frozenset(_KEYWORDS.split())

_WORD = re.compile(LITERAL_WORD)
_QUIET_REDIRECT = r"(?:[12&]?>>? ?/dev/null|[12]?>&[12])(?![^ \t\n|&;])"
_PLAIN_STATEMENT = re.compile(
    rf"[ \t\n]*+(({LITERAL_WORD}(?:[ \t]++(?![0-9][<>]){LITERAL_WORD})*+)"
    rf"(?:[ \t]++(?!{_QUIET_REDIRECT})([12]?>>?|<) ?({LITERAL_WORD}))?+(?:[ \t]++{_QUIET_REDIRECT})*+)"
    r"[ \t]*+(?:(&&|\|\||\|)|[;\n][ \t\n]*+|\Z)"
)
_DISCARDING = frozenset(f"{stream}{arrow}" for stream in ("", "1", "2", "&") for arrow in (">", ">>"))


@dataclass(slots=True)
class Statement:
    start: int
    end: int
    joiner: str  # The operators since the statement before, with ";" for a newline or the line's start.
    words: list[str]
    inputs: tuple[str, ...] = ()  # Files after `<`.
    doubt: str | None = None

    def add_redirect(self, operator: str, target: str) -> None:
        if operator in ("<", "0<") and not _is_network(target):
            self.inputs += (target,)
        else:
            self.doubt = self.doubt or _redirect_doubt(operator, target)


def plain_statements(line: str, most: int) -> list[Statement] | None:
    """Literal words and plain redirects, joined by `|`, `&&`, `||` or `;`, need no tree. Else None."""
    statements: list[Statement] = []
    position, joiner = 0, ";"
    while found := _PLAIN_STATEMENT.match(line, position):
        _, text, operator, target, next_joiner = found.groups()
        words = list(map(literal_value, _WORD.findall(text))) if NEEDS_READING.search(text) else text.split()
        if words[0] in RESERVED_WORDS:
            return None
        start, end = found.span(1)
        statements.append(statement := Statement(start, end, joiner, words))
        if operator:
            statement.add_redirect(operator, literal_value(target))
        position, joiner = found.end(), next_joiner or ";"
        if (not next_joiner and position == len(line)) or len(statements) > most:
            return statements
    return None


def _is_network(file: str) -> bool:
    return not isinstance(file, Vague) and file.startswith(("/dev/tcp/", "/dev/udp/"))


def _redirect_doubt(operator: str, target: str) -> str | None:
    if operator in _DISCARDING and target == "/dev/null":
        return None
    if operator in (">&", "1>&", "2>&") and target in ("1", "2"):
        return None
    writes = ">" in operator and not (operator.endswith("&") and target.isdigit())
    return "a redirect that writes a file" if writes else "an unusual redirect"
