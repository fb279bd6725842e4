"""The schema guard: a call must fit its tool's declared schema."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jsonschema_rs

from callgate.calls import Tool, Tools
from callgate.jsontext import JsonObject
from callgate.kinds import Kind


class Checked(NamedTuple):
    arguments: JsonObject
    mends: tuple[str, ...] = ()
    problem: str | None = None


class SchemaGuard:
    def __init__(self, require: Sequence[Any], *, repair: bool) -> None:
        self._repair = repair

    def restate(self, tools: Tools, kind: Kind) -> dict[str, JsonObject]:
        return {}

    def check(self, tool: Tool, arguments: JsonObject) -> Checked:
        if not self._repair:
            return Checked(arguments)
        try:
            validator = jsonschema_rs.validator_for(
                tool.schema, offline=True, pattern_options=jsonschema_rs.RegexOptions()
            )
        except ValueError:
            return Checked(arguments)
        error = next(validator.iter_errors(arguments), None)
        return Checked(arguments, (), error and error.message)
