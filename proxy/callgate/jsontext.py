"""JSON text in and out. orjson does the work; the standard library takes what orjson would change.

orjson reads an integer past 64 bits as a float, and refuses half a surrogate pair. Neither may alter
or lose a call, so `loads_exact` keeps every digit, as `int` and `Decimal`, and `dumps` writes them back.
"""

import gc
import json
import re
from decimal import Decimal
from typing import Any, NoReturn

import orjson

JsonObject = dict[str, Any]

_SURROGATE = re.compile("[\ud800-\udfff]")


def loads(text: bytes) -> Any:
    """Parse quickly, with numbers as doubles. Raises ValueError."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if "surrogate" not in error.msg:
            raise
    return loads_exact(text)


def loads_exact(text: bytes | str) -> Any:
    """Parse with every number's exact value. Raises ValueError."""
    try:
        return _EXACT.decode(text if isinstance(text, str) else text.decode())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except ArithmeticError:
        raise ValueError("a number in it is out of range") from None


def dumps(value: Any, *, sort_keys: bool = False) -> bytes:
    """Serialise, with U+FFFD for half a surrogate pair, which UTF-8 can't hold."""
    option = orjson.OPT_SORT_KEYS if sort_keys else None
    try:
        return orjson.dumps(value, option=option)
    except orjson.JSONEncodeError:
        return orjson.dumps(_writable(value), option=option)


def dumps_piece(value: Any) -> bytes:
    """For an event of a stream. Half a surrogate pair stays as its escape: the next event has the other."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return orjson.dumps(_writable(value, keep_halves=True))


def floats_in(value: Any, max_depth: int) -> list[float]:
    """Every float, at any depth. Raises ValueError past `max_depth` levels of nesting."""
    floats: list[float] = []
    level = [value]
    for _ in range(max_depth + 1):
        types = set(map(type, level))
        if float in types:
            floats += [member for member in level if type(member) is float]
        if dict not in types and list not in types:
            return floats
        if Decimal in types:  # To the collector, its class is one of its members.
            level = [member for member in level if type(member) is not Decimal]
        # It lists a whole level's members in one call, many times faster than a walk in Python.
        level = gc.get_referents(*level)
    raise ValueError(f"it is nested more than {max_depth} levels deep")


def check_depth(value: Any, max_depth: int) -> None:
    floats_in(value, max_depth)


def pair_surrogates(text: str, errors: str = "surrogatepass") -> str:
    """Join the halves of pairs that arrived in separate pieces. `errors` says what a lone half becomes."""
    if not has_surrogate(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", errors)


def has_surrogate(text: str) -> bool:
    return not text.isascii() and _SURROGATE.search(text) is not None


def _writable(value: Any, *, keep_halves: bool = False) -> Any:
    match value:
        case dict():
            return {_writable(key): _writable(item, keep_halves=keep_halves) for key, item in value.items()}
        case list() | tuple():
            return [_writable(item, keep_halves=keep_halves) for item in value]
        case str() if keep_halves and has_surrogate(value):
            return orjson.Fragment(json.dumps(value))
        case str():
            return pair_surrogates(value, "replace")
        case Decimal() | int() if type(value) in (Decimal, int):  # Not a bool or an enum.
            return orjson.Fragment(str(value))
    return value


def _exact_number(text: str) -> float | Decimal:
    rounded, exact = float(text), Decimal(text)
    return rounded if Decimal(repr(rounded)) == exact else exact


def _not_a_number(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


_EXACT = json.JSONDecoder(parse_float=_exact_number, parse_constant=_not_a_number)
