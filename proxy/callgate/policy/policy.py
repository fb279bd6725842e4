"""A loaded policy: it decides calls."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from callgate.calls import Decision, Tool, Verdict
from callgate.jsontext import JsonObject
from callgate.policy.code_tools import CodeTools
from callgate.policy.file import PolicyFile
from callgate.policy.guard import SchemaGuard


class Policy:
    def __init__(self, file: PolicyFile, hash: str) -> None:
        self.file = file
        self.hash = hash
        tools = file.tools
        self.guard = SchemaGuard(tools.require, repair=tools.repair)
        self.can_ask = "ask" in (tools.default, tools.code_default) or bool(tools.rules)
        self._code_tools = CodeTools(tools.code)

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
        """Rules on names only, so far: one with any other condition asks."""
        tools = self.file.tools
        verdicts = [
            Verdict(
                Decision.ASK if rule.args or rule.command else Decision[rule.decision.upper()],
                rule.name,
                rule.reason,
            )
            for rule in tools.rules
            if any(fnmatchcase(tool.name.lower(), glob.lower()) for glob in rule.tool or "*")
        ]
        default = (self.is_code_tool(tool, declared) and tools.code_default) or tools.default
        return max(verdicts, key=lambda verdict: verdict.decision, default=Verdict(Decision[default.upper()]))

    def decide_by_name(self, name: str, *, caller: str | None, backend: str) -> Verdict:
        return self.decide(Tool(name, {}), {}, declared=(), caller=caller, backend=backend)
