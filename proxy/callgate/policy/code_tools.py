"""Which tools run code, and where a call to one keeps its shell line."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from callgate.calls import Tool
from callgate.jsontext import JsonObject
from callgate.policy.rule import CodeTool

WORKDIR_ARGUMENTS = frozenset({"workdir", "working_directory", "cwd"})

_HARMLESS_ARGUMENTS = WORKDIR_ARGUMENTS | {"description", "explanation", "justification", "timeout"}
_COMMAND_ARGUMENTS = ("command", "cmd")
_AGENT_ZERO_TOOL = "code_execution_tool"
_SHELL_TOOLS = """
    terminal bash sh local_shell shell_command exec_command execute_command execute_bash run_command
    run_shell_command run_in_terminal run_terminal_cmd run_terminal_command
"""
_OTHER_CODE_TOOLS = """
    python python_repl execute_ipython_cell code_interpreter code_execution execute_code run_code
    powershell write_stdin
"""


@dataclass(frozen=True, slots=True)
class Sort:
    """A sort of code tool."""

    line_arguments: tuple[str, ...] = ()  # Those that may hold its shell line. None does in other code.
    harmless_arguments: frozenset[str] = _HARMLESS_ARGUMENTS
    has_runtime: bool = False

    def runs_shell(self, arguments: JsonObject) -> bool:
        if self.has_runtime:
            runtime = arguments.get("runtime")
            return isinstance(runtime, str) and runtime.strip().lower() == "terminal"
        return bool(self.line_arguments)


_SHELL = Sort(_COMMAND_ARGUMENTS)
_AGENT_ZERO_INPUT = Sort(("keyboard",))
_BUILT_IN = {
    **dict.fromkeys(_SHELL_TOOLS.split(), _SHELL),
    **dict.fromkeys(_OTHER_CODE_TOOLS.split(), Sort()),
    "shell": Sort((*_COMMAND_ARGUMENTS, "commands")),
    _AGENT_ZERO_TOOL: Sort(("code",), _HARMLESS_ARGUMENTS | {"runtime"}, has_runtime=True),
}


class CodeTools:
    def __init__(self, added: Mapping[str, CodeTool]) -> None:
        self._sorts = dict(_BUILT_IN)
        for name, entry in added.items():
            if entry.shell:
                self._sorts[name.lower()] = Sort((entry.shell,))
            else:
                self._sorts.setdefault(name.lower(), Sort())
        self._longest_name = max(map(len, self._sorts))

    def sort_of(self, tool: Tool, declared: Collection[str]) -> Sort | None:
        """None for a tool that runs no code."""
        for name in self._bare_names(tool.name):
            if sort := self._sorts.get(name):
                return sort
            if name == "input" and any(_AGENT_ZERO_TOOL in self._bare_names(other) for other in declared):
                return _AGENT_ZERO_INPUT
        return _SHELL if _requires_command(tool.schema) else None

    def _bare_names(self, name: str) -> Iterator[str]:
        """The name in lower case, then what follows each `__` or `.` in it."""
        name = name.lower()
        yield name
        if "__" in name or "." in name:
            starts = range(max(1, len(name) - self._longest_name), len(name))
            yield from (name[start:] for start in starts if name.endswith(("__", "."), 0, start))


def _requires_command(schema: JsonObject) -> bool:
    required = schema.get("required")
    if not isinstance(required, list):
        return False
    return any(name in required and not _lists_choices(schema, name) for name in _COMMAND_ARGUMENTS)


def _lists_choices(schema: JsonObject, argument: str) -> bool:
    declared = _dig(schema, "properties", argument)
    reference = _dig(declared, "$ref")  # As pydantic writes an enum.
    if isinstance(reference, str) and reference.startswith("#/"):
        declared = _dig(schema, *reference.split("/")[1:])
    return isinstance(declared, dict) and ("enum" in declared or "const" in declared)


def _dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
