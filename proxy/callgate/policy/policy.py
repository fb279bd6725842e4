"""A loaded policy: it decides calls."""

import logging
from collections.abc import Collection

from callgate.calls import Decision, Part, Tool, Verdict
from callgate.jsontext import JsonObject
from callgate.policy.code_tools import CodeTools, Sort
from callgate.policy.file import PolicyFile
from callgate.policy.guard import SchemaGuard
from callgate.policy.matching.rules import RuleIndex, Ruling, decision_named
from callgate.policy.paths import place
from callgate.policy.shell.reader import Step

_log = logging.getLogger(__name__)


class AssumedSchema(JsonObject):
    """Stands in where the tool's declaration isn't at hand: every argument counts as declared."""


class Policy:
    def __init__(self, file: PolicyFile, hash: str) -> None:
        tools = file.tools
        self.file = file
        self.hash = hash
        self.guard = SchemaGuard(tools.require, repair=tools.repair)
        self._workdir = (tools.workdir and place(tools.workdir, None)) or ""
        self._code_tools = CodeTools(tools.code)
        self._rules = RuleIndex(tools.rules, self._workdir)
        # What isn't understood could be the very command that a rule objects to.
        self._least_in_doubt = (
            Decision.ASK if self._rules.strict & self._rules.about_commands else Decision.ALLOW
        )
        self._default = Ruling(decision_named(tools.default))
        usual = max(self._default.decision, self._least_in_doubt)
        self._code_default = Ruling(decision_named(tools.code_default) if tools.code_default else usual)
        self.can_ask = self._can_ask()

    def is_code_tool(self, tool: Tool, declared: Collection[str]) -> bool:
        return self._code_tools.sort_of(tool, declared) is not None

    def decide(
        self,
        tool: Tool,
        arguments: JsonObject,
        *,
        declared: Collection[str],
        caller: str | None,
        backend: str,
    ) -> Verdict:
        """`declared` is the names of all the request's tools. Never raises: an error denies."""
        try:
            return self._decide(tool, arguments, declared, caller, backend)
        except Exception as error:
            _log.error("A call is denied, since deciding it failed with %s.", type(error).__name__)
            return Verdict(Decision.DENY, None, "The policy could not be applied to this call.")

    def decide_by_name(self, name: str, *, caller: str | None, backend: str) -> Verdict:
        """For a tool that a provider runs itself, with arguments that callgate never sees."""
        return self.decide(Tool(name, {}), {}, declared=(), caller=caller, backend=backend)

    def _decide(
        self, tool: Tool, arguments: JsonObject, declared: Collection[str], caller: str | None, backend: str
    ) -> Verdict:
        rules = self._rules
        sort = self._code_tools.sort_of(tool, declared)
        sure = possible = rules.named(tool.name, caller, backend)
        if sure & rules.arguments.bits:
            sure, possible = rules.arguments.match(arguments, _declared_arguments(tool.schema), sure)
        if sort and sort.runs_shell(arguments):
            return self._decide_shell(sort, arguments, sure, possible)
        others = ~rules.about_commands
        return Verdict(
            *rules.ruling(sure & others, possible & others, self._code_default if sort else self._default)
        )

    def _decide_shell(self, sort: Sort, arguments: JsonObject, sure: int, possible: int) -> Verdict:
        reader = sort.read(arguments, self._workdir)
        if self.file.tools.shell != "posix":
            reader.add_doubt("a line for a shell other than a POSIX one")
        parts = []
        strictest: Ruling | None = None
        for step in reader.steps:
            if ruling := self._decide_step(step, sure, possible):
                decision, rule, reason = ruling
                parts.append(Part(step.text, step.start, step.end, decision, rule, reason))
                if not strictest or _is_stricter(ruling, strictest):
                    strictest = ruling
        assert strictest  # Each line has a command that needs leave, or a doubt.
        decision, rule, reason = strictest
        return Verdict(decision, rule, reason, reader.text or None, tuple(parts))

    def _decide_step(self, step: Step, call_sure: int, call_possible: int) -> Ruling | None:
        """None for a step that is only the `bash -c` around other steps."""
        rules = self._rules
        others = ~rules.about_commands
        sure, possible = call_sure & others, call_possible & others
        strictest = self._in_doubt(step.doubt, sure, possible) if step.doubt else None
        vouched = 0  # An allow rule for `sudo apt update` also covers the `apt update` in it.
        for command in step.commands:
            objecting, maybe_objecting = rules.objecting.match(command, call_possible)
            matching = sure | (objecting & call_sure)
            if command.needs_leave and command.index >= vouched:
                allowing, named = rules.allowing.match(command, call_sure)
                vouched = command.index + named
                matching |= allowing
            elif not maybe_objecting:
                continue
            ruling = rules.ruling(matching, possible | maybe_objecting, self._code_default)
            if not strictest or _is_stricter(ruling, strictest):
                strictest = ruling
        return strictest

    def _in_doubt(self, doubt: str, sure: int, possible: int) -> Ruling:
        ruling = self._rules.ruling(sure, possible, self._code_default)
        if ruling.rule and ruling.decision >= self._least_in_doubt:
            return ruling
        return Ruling(max(ruling.decision, self._least_in_doubt), None, f"Not understood: {doubt}.")

    def _can_ask(self) -> bool:
        rules = self.file.tools.rules
        if Decision.ASK in (self._default.decision, self._code_default.decision):
            return True
        if any(rule.decision == "ask" for rule in rules):
            return True
        # A deny rule asks when it can't tell, unless the call would be denied anyway.
        denies_all = self._default.decision is self._code_default.decision is Decision.DENY
        could_allow = not denies_all or any(rule.decision == "allow" for rule in rules)
        return could_allow and any(
            rule.decision == "deny" and (rule.args or rule.is_about_commands) for rule in rules
        )


def _is_stricter(ruling: Ruling, other: Ruling) -> bool:
    """Of two that decide alike, one that names a rule explains more, unless it allows only its own part."""
    if ruling.decision != other.decision:
        return ruling.decision > other.decision
    return bool(ruling.rule) and not other.rule and ruling.decision is not Decision.ALLOW


def _declared_arguments(schema: JsonObject) -> Collection[str] | None:
    if isinstance(schema, AssumedSchema):
        return None
    branches = (schema.get(key) for key in ("allOf", "anyOf", "oneOf"))
    schemas = [schema, *(branch for listed in branches if isinstance(listed, list) for branch in listed)]
    tables = (each.get("properties") for each in schemas if isinstance(each, dict))
    return {name for table in tables if isinstance(table, dict) for name in table}
