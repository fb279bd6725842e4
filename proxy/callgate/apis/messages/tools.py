"""A request's tools, sorted into those that the client runs and those that the provider would run itself."""

import re
from collections.abc import Sequence

from callgate.apis.messages.typed_tools import TOOLSETS, TYPED_TOOLS
from callgate.apis.shapes import OBJECT, TEXT, Shape, many, quoted, record
from callgate.calls import Tool
from callgate.errors import Refusal
from callgate.jsontext import JsonObject

_DATE = re.compile(r"_\d{8}$")
_PROVIDER_FAMILIES = (
    *("web_search", "web_fetch", "code_execution", "advisor", "mcp_toolset"),
    *("tool_search_tool_regex", "tool_search_tool_bm25"),
)

_ENTRY = record(
    {},
    {
        "type": TEXT | None,
        "name": TEXT | None,
        "description": str | None,
        "input_schema": OBJECT | None,
        "strict": bool | None,
        "mcp_server_name": TEXT,
        "configs": dict[str, OBJECT | None] | None,
    },
)
_ENTRIES = Shape(many(_ENTRY), "invalid_tools")


def family_of(entry: JsonObject) -> str:
    """An entry's type without its date. A tool that the client describes itself is `custom`."""
    sort = entry.get("type")
    if sort is None:
        return "custom"
    family = _DATE.sub("", sort)
    known = family in TYPED_TOOLS or family in TOOLSETS or family in _PROVIDER_FAMILIES
    return family if known or entry.get("input_schema") is None else "custom"


def provider_names(entry: JsonObject) -> tuple[str, ...]:
    """What rules call a tool, if the provider may run it. It may run any of an unknown type."""
    family = family_of(entry)
    if family == "mcp_toolset":
        return mcp_names(entry.get("mcp_server_name", ""))
    if family == "custom" or family in TYPED_TOOLS or family in TOOLSETS:
        return ()
    return family, entry["type"]


def mcp_names(server: str) -> tuple[str, ...]:
    """A rule may be about every MCP server, or about one."""
    return "mcp", f"mcp__{server}"


def spelled_out(entry: JsonObject) -> JsonObject:
    """For a backend that knows no typed tools, and would offer the model one with no arguments."""
    if typed := TYPED_TOOLS.get(family_of(entry)):
        return {"description": typed[0], **entry, "input_schema": entry.get("input_schema") or typed[1]}
    return entry


class ClientTools:
    """The tools that the client runs. Raises a `Refusal` for any entry that isn't well formed."""

    def __init__(self, entries: Sequence[JsonObject], inline: Sequence[object]) -> None:
        self.by_name: dict[str, Tool] = {}
        self.toolset_members: set[str] = set()
        _ENTRIES.check(entries, "tools")
        for position, entry in enumerate(entries):
            count = len(self.by_name)
            if self._add(entry, f"tools[{position}]") + count != len(self.by_name):
                raise _invalid(f"tools[{position}].name", "is the name of an earlier tool. Declare each once")
        for definition in inline:
            self._add_inline(definition)

    def _add(self, entry: JsonObject, param: str) -> int:
        """Gives the number of tools that the entry has the client run."""
        family = family_of(entry)
        if family in TOOLSETS:
            return self._add_toolset(family, entry.get("configs") or {})
        name, schema = entry.get("name"), entry.get("input_schema")
        if family == "function" and name is None:
            raise _invalid(param, "is in the form of Chat Completions. Send `name` and `input_schema`")
        if family in _PROVIDER_FAMILIES or (name is None and provider_names(entry)):
            return 0
        if name is None:
            raise _invalid(f"{param}.name", "is required")
        if schema is None:
            schema = TYPED_TOOLS[family][1] if family in TYPED_TOOLS else {}
        self.by_name[name] = Tool(name, schema, bool(entry.get("strict")), entry.get("description") or "")
        return 1

    def _add_toolset(self, family: str, configs: JsonObject) -> int:
        toolset, schemas = family.removesuffix("_toolset"), TOOLSETS[family]
        members = [
            name for name in schemas | configs if (configs.get(name) or {}).get("enabled") is not False
        ]
        for member in members:
            name = f"{toolset}.{member}"
            self.by_name[name] = Tool(name, schemas.get(member, {}))
            self.toolset_members.add(name)
        return len(members)

    def _add_inline(self, definition: object) -> None:
        if not (isinstance(definition, dict) and _ENTRIES.fits([definition])) or provider_names(definition):
            advice = "may define only tools that the client runs, each as in `tools`. Put others in `tools`"
            raise _invalid("messages", advice)
        self._add(definition, "messages")


def _invalid(param: str, advice: str) -> Refusal:
    return Refusal("invalid_tools", f"{quoted(param)} {advice}.", param=param)
