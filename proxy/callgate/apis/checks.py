"""A request's top-level fields, checked from tables: one of the API's fields, and one for each backend kind.

FIELDS = Fields(
    {"seed": Field(int), "store": Field(bool, neutral=(False,)), "input": CHECKED_APART},
    {"llama.cpp": Support(ignores={"store"}, own=LLAMA_CPP_FIELDS), "generic": Support()},
)
FIELDS.check(request)
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from callgate.apis.base import Target
from callgate.apis.shapes import Shape, quoted, record, unknown_keys
from callgate.errors import Refusal
from callgate.jsontext import JsonObject
from callgate.kinds import Kind

BLANK = " "  # Among a field's absent forms, it stands for "" and for any run of whitespace.
EMPTY: tuple[object, ...] = (BLANK, {}, [])


class Request(Protocol):
    """What the checks read and change. An `ApiRequest` is one."""

    body: JsonObject
    original: bytes | None
    target: Target
    ignored: list[str]


@dataclass(frozen=True, slots=True)
class Field:
    shape: Any
    strict: Any = None  # A narrower shape, for the strict profile.
    absent: tuple[object, ...] = (BLANK,)  # Forms that mean what null does. No backend sees any of them.
    neutral: tuple[object, ...] = ()  # Values that ask for nothing, so that every backend honours them.
    code: str | None = None  # `invalid_<name>` unless given.
    external_only: bool = False  # No local backend applies it.

    def is_absent(self, value: object) -> bool:
        if isinstance(value, str) and BLANK in self.absent and not value.strip():
            return True
        return value is None or value in self.absent


CHECKED_APART = Field(Any, absent=())  # A known field whose checks are too many for a table.


@dataclass(frozen=True, slots=True)
class Support:
    """How one kind of backend treats an API's fields. It applies all that aren't named here."""

    lacks: Collection[str] = ()  # Knobs that change the result, and that it wouldn't apply: refused.
    ignores: Collection[str] = ()  # Hints that it wouldn't apply: named, or refused in the strict profile.
    own: Mapping[str, Field] = field(default_factory=dict)  # Its further fields, and those that it narrows.
    refuses_unknown: bool = False  # So unknown keys and ignored hints are dropped.


class Rule:
    """A field under its name, ready to check values."""

    def __init__(self, name: str, declared: Field) -> None:
        self.field = declared
        code = declared.code or f"invalid_{name}"
        self.shape = Shape(declared.shape, code)
        self.strict_shape = Shape(declared.strict, code) if declared.strict else self.shape


class Fields:
    def __init__(self, fields: Mapping[str, Field], support: Mapping[Kind, Support]) -> None:
        self._support = support
        self._rules = {
            kind: {name: Rule(name, declared) for name, declared in {**fields, **of_kind.own}.items()}
            for kind, of_kind in support.items()
        }

    def check(self, request: Request) -> None:
        """Raises a `Refusal`. Afterwards a known field is either valid or not in the body."""
        body, target = request.body, request.target
        rules, support = self._rules[target.kind], self._support[target.kind]
        if not body.keys() <= rules.keys():
            _pass_unknown(request, body.keys() - rules.keys(), support)
        for name, value in list(body.items()):
            rule = rules.get(name)
            if rule is None:
                continue
            if rule.field.is_absent(value):
                drop(request, name)
                continue
            (rule.strict_shape if target.strict else rule.shape).check(value, name)
            if rule.field.external_only and not target.external:
                raise not_applied(name, target)
            if name in support.lacks or name in support.ignores:
                _pass_unapplied(request, name, rule.field, support)
        if target.strict:
            require(request, "model", "the name of a model")


def drop(request: Request, name: str) -> None:
    if name in request.body:
        del request.body[name]
        request.original = None


def put(request: Request, name: str, value: object) -> None:
    if name not in request.body or request.body[name] != value:
        request.body[name] = value
        request.original = None


def rename(request: Request, name: str, new_name: str) -> None:
    request.body[new_name] = request.body.pop(name)
    request.original = None


def invalid(name: str, advice: str) -> Refusal:
    """The refusal of a top-level field. `advice` is the rest of a sentence that starts with its name."""
    return Refusal(f"invalid_{name}", f"{quoted(name)} {advice}.", param=name)


def not_applied(name: str, target: Target) -> Refusal:
    return invalid(name, f"would not be applied by this {target.kind} backend. Leave it out")


def ignore(request: Request, name: str) -> None:
    """A hint that won't be applied: name it in the response's header, or refuse it in the strict profile."""
    if request.target.strict:
        raise not_applied(name, request.target)
    request.ignored.append(name)


def require(request: Request, name: str, expected: str) -> None:
    if name not in request.body:
        raise invalid(name, f"is required. Send {expected}")


STREAM = Field(bool, code="invalid_request")
STREAM_OPTIONS = Field(
    record({}, {"include_usage": bool | None, "include_obfuscation": bool | None}, closed=True), absent=({},)
)


def check_stream(request: Request) -> bool:
    """Whether the request streams. For after `Fields.check`, with `STREAM` and `STREAM_OPTIONS`."""
    stream: bool = request.body.get("stream", False)
    if options := request.body.get("stream_options"):
        if not stream and any(options.values()):
            raise invalid("stream_options", "has no effect without `stream: true`. Stream, or leave it out")
        given = {key: value for key, value in options.items() if value is not None}
        if stream and given:
            put(request, "stream_options", given)
        else:
            drop(request, "stream_options")
    return stream


def _pass_unknown(request: Request, names: set[str], support: Support) -> None:
    if request.target.strict:
        raise unknown_keys("unknown_fields", "", names)
    if support.refuses_unknown:
        for name in sorted(names):
            drop(request, name)
            request.ignored.append(name)


def _pass_unapplied(request: Request, name: str, declared: Field, support: Support) -> None:
    if request.body[name] not in declared.neutral:
        if name in support.lacks:
            raise not_applied(name, request.target)
        ignore(request, name)
    if support.refuses_unknown:
        drop(request, name)
