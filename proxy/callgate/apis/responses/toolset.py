"""A request's tools: those that the client runs, under the names that rules know, and the provider's."""

import re
from dataclasses import dataclass
from typing import Any

from callgate.apis.responses import forms
from callgate.apis.responses.builtin import BUILTIN_TOOLS, CUSTOM_SCHEMA
from callgate.apis.responses.forms import Form, form_of, tool_name
from callgate.apis.responses.items import runs_on_client
from callgate.apis.shapes import OBJECT, OPENAI_NAME, TEXT, Shape, many, quoted, record
from callgate.calls import Tool
from callgate.errors import Refusal
from callgate.jsontext import JsonObject

_CLIENT_RUN = {
    "local_shell": forms.LOCAL_SHELL,
    "shell": forms.SHELL,
    "apply_patch": forms.APPLY_PATCH,
    "computer": forms.COMPUTER,
}
_PROVIDER_RUN = frozenset(
    {
        *("web_search", "file_search", "code_interpreter", "image_generation", "mcp", "clock"),
        *("programmatic_tool_calling", "shell", "tool_search", "video_read"),
    }
)
_RUNS_CODE = frozenset({"code_interpreter", "shell", "programmatic_tool_calling"})
_VERSION = re.compile(r"(?:_use)?(?:_preview)?(?:_\d{4}_\d\d_\d\d)?$")


def _shapes(name: Any) -> dict[str, Shape]:
    described = {"description": str | None}
    function = {**described, "parameters": OBJECT | None}
    records = {
        "function": record({"name": name}, {**function, "strict": bool | None}),
        "custom": record({"name": name}, {**described, "format": OBJECT | None}),
        "namespace": record({"name": name, "tools": many(OBJECT)}, described),
        "tool_search": record({}, function),
        "mcp": record({"server_label": TEXT}),
    }
    return {tool_type: Shape(shape, "invalid_tools") for tool_type, shape in records.items()}


_TYPED = Shape(record({"type": TEXT}), "invalid_tools")
_SHAPES = {False: _shapes(TEXT), True: _shapes(OPENAI_NAME)}


@dataclass(slots=True)
class Declared:
    tool: Tool
    form: Form
    address: JsonObject  # The fields by which a call's item names the tool.
    entry: JsonObject  # What the backend is sent for it.


@dataclass(slots=True)
class ProviderTool:
    names: tuple[str, ...]  # Those that a rule may know it by.
    entry: JsonObject
    holder: list[Any]  # The list in the request that has it.


class Toolset:
    def __init__(self, *, strict: bool) -> None:
        self.tools: dict[str, Tool] = {}
        self.declared: dict[str, Declared] = {}
        self.members: dict[str, list[str]] = {}  # The names in each namespace.
        self.provided: list[ProviderTool] = []
        self.hosted: set[str] = set()  # The types of `provided`.
        self.lowered: dict[str, str] = {}  # A tool's name, by that of the function that stands for it.
        self.only_functions = True  # And all of them in the request's `tools`.
        self._shapes = _SHAPES[strict]

    @property
    def provider_runs_code(self) -> bool:
        return not _RUNS_CODE.isdisjoint(self.hosted)

    def add_listed(self, entries: list[Any]) -> None:
        for index, entry in enumerate(entries):
            self._add(entry, entries, f"tools[{index}]", once=True)

    def add_from_input(self, entry: object, holder: list[Any], param: str) -> None:
        """A tool that an input item brings in. It takes the place of an earlier one of its name."""
        self.only_functions = False
        self._add(entry, holder, param, once=False)

    def withhold(self, names: set[str]) -> None:
        withheld = [tool for tool in self.provided if not names.isdisjoint(tool.names)]
        self.provided = [tool for tool in self.provided if names.isdisjoint(tool.names)]
        self.hosted = {family(tool.entry["type"]) for tool in self.provided}
        entries = {id(tool.entry) for tool in withheld}
        for holder in {id(tool.holder): tool.holder for tool in withheld}.values():
            holder[:] = [entry for entry in holder if id(entry.get("definition", entry)) not in entries]

    def resolve(self, form: Form, item: JsonObject) -> str:
        """The name of the tool that a call's item is for."""
        name = tool_name(form, item)
        if form is forms.FUNCTION and name in self.lowered and not item.get("namespace"):
            return self.lowered[name]
        if form is forms.MCP_APPROVAL and name not in self.declared:
            self._adopt(name, item)
        if name not in self.declared and self._is_in_no_namespace(item):
            name = item["name"]
        declared = self.declared.get(name)
        if declared is not None and not self._fits(declared, form, item):
            return f"{name} (as {form.type})"  # Another sort of tool by that name, which wasn't declared.
        return name

    def _fits(self, declared: Declared, form: Form, item: JsonObject) -> bool:
        """A tool named `a.b` is not the tool `b` in the namespace `a`, though rules can't tell them apart."""
        has_stray_namespace = item.get("namespace") and "namespace" not in declared.address
        return declared.form.type == form.type and (not has_stray_namespace or self._is_in_no_namespace(item))

    def _is_in_no_namespace(self, item: JsonObject) -> bool:
        """A provider may put a tool that has no namespace in `functions`, or in one of its own name."""
        name, namespace = item.get("name"), item.get("namespace")
        return isinstance(name, str) and namespace in (name, "functions") and namespace not in self.members

    def _adopt(self, name: str, item: JsonObject) -> None:
        """Only the provider knows the tools of a declared MCP server, so each is declared when it is met."""
        label = item.get("server_label")
        if name and any(tool.names == ("mcp", f"mcp__{label}") for tool in self.provided):
            address = {"server_label": label, "name": item["name"]}
            self._declare(Declared(Tool(name, {}), forms.MCP_APPROVAL, address, {}))

    def _add(self, entry: Any, holder: list[Any], param: str, *, once: bool, namespace: str = "") -> None:
        if type(entry) is not dict or entry.get("type") != "function":
            _TYPED.check(entry, param)
            self.only_functions = False
        tool_type = entry["type"]
        if shape := self._shapes.get(tool_type):
            shape.check(entry, param)
        if tool_type in ("function", "custom"):
            self._declare(_named(entry, namespace), param if once else None)
        elif namespace:
            message = f"{quoted(param)} is in a namespace, so it should be a `function` or a `custom` tool."
            raise Refusal("invalid_tools", message, param=f"{param}.type")
        elif tool_type == "namespace":
            for index, member in enumerate(entry["tools"]):
                self._add(member, holder, f"{param}.tools[{index}]", once=once, namespace=entry["name"])
                self.members.setdefault(entry["name"], []).append(f"{entry['name']}.{member['name']}")
        else:
            self._add_typed(entry, holder, param if once else None)

    def _add_typed(self, entry: JsonObject, holder: list[Any], param: str | None) -> None:
        name = family(entry["type"])
        if name in _CLIENT_RUN and not _in_container(entry):
            self._declare(Declared(BUILTIN_TOOLS[name], _CLIENT_RUN[name], {}, entry), param)
            return
        # Nothing says who runs a tool of an unknown type: so it is decided by name, and its calls are judged.
        if name not in _PROVIDER_RUN or runs_on_client(entry):
            schema = entry.get("parameters") if name == "tool_search" else None
            for own in (name, "video_metadata") if name == "video_read" else (name,):
                tool = Tool(own, schema or {}, description=str(entry.get("description") or ""))
                self._declare(Declared(tool, form_of(f"{own}_call"), {}, entry), param)
        if not runs_on_client(entry):
            exact = f"mcp__{entry.get('server_label')}" if name == "mcp" else entry["type"]
            self.provided.append(ProviderTool(tuple(dict.fromkeys((name, exact))), entry, holder))
            self.hosted.add(name)

    def _declare(self, declared: Declared, param: str | None = None) -> None:
        """With a `param`, the name must be new."""
        name = declared.tool.name
        if param is not None and name in self.declared:
            message = f"Two tools are named {quoted(name)}. Give each a name of its own."
            raise Refusal("invalid_tools", message, param=param)
        self.declared[name] = declared
        self.tools[name] = declared.tool


def family(tool_type: str) -> str:
    """A tool's type without its version: `web_search` for `web_search_preview_2025_03_11`."""
    return _VERSION.sub("", tool_type, count=1)


def _in_container(entry: JsonObject) -> bool:
    environment = entry.get("environment")
    if entry["type"] != "shell" or not isinstance(environment, dict):
        return False
    return environment.get("type") in ("container_auto", "container_reference")


def _named(entry: JsonObject, namespace: str) -> Declared:
    name, description = entry["name"], entry.get("description") or ""
    address = {"name": name}
    if namespace:
        address["namespace"] = namespace
        name = f"{namespace}.{name}"
    if entry["type"] == "custom":
        return Declared(Tool(name, CUSTOM_SCHEMA, True, description), forms.CUSTOM, address, entry)
    tool = Tool(name, entry.get("parameters") or {}, entry.get("strict") is True, description)
    return Declared(tool, forms.FUNCTION, address, entry)
