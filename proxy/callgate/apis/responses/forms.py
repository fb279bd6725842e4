"""The forms that a call takes as an item: how each is read as arguments, written again and answered."""

from collections.abc import Callable
from dataclasses import dataclass

from callgate.jsontext import JsonObject

_IDENTITY = ("type", "id", "call_id", "status")

# The format answers a computer call with a screenshot and nothing else. This one is a single blank pixel.
_NO_SCREENSHOT = {
    "type": "computer_screenshot",
    "image_url": "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg==",  # noqa: E501
}


@dataclass(frozen=True, slots=True)
class Form:
    type: str
    id_prefix: str
    read: Callable[[JsonObject], object]  # An item's arguments: JSON text, or a value.
    write: Callable[[JsonObject, str], JsonObject]  # The item's fields for arguments and their JSON text.
    answer: Callable[[JsonObject, str], list[JsonObject]] | None  # What gives an item its result.
    tool: str | None = None  # None when each item names its own.
    streamed: tuple[str, str] | None = None  # The field that arrives in pieces, and their events' stem.
    kept: tuple[str, ...] = ()  # Fields beside the arguments that a client needs, or has to send back.


def _filled(action: object, *without: str) -> object:
    if not isinstance(action, dict):
        return [action]  # Not an object, so the call is invalid.
    return {key: value for key, value in action.items() if key not in without and value not in (None, "", {})}


def _object_at(key: str) -> Callable[[JsonObject], object]:
    return lambda item: item[key] if isinstance(item.get(key), dict) else [item.get(key)]


def _read_computer(item: JsonObject) -> object:
    action = item.get("action") or {}
    if isinstance(action, dict) and item.get("actions"):
        return {**action, "actions": item["actions"]}
    return _object_at("action")(item)


def _write_computer(arguments: JsonObject, _: str) -> JsonObject:
    action = {key: value for key, value in arguments.items() if key != "actions"}
    fields = {"action": action, "actions": arguments.get("actions")}
    return {"pending_safety_checks": [], **{key: value for key, value in fields.items() if value}}


def _result(call: JsonObject, **fields: object) -> JsonObject:
    return {"type": f"{call['type']}_output", "call_id": call["call_id"], **fields}


def _answer_in_text(call: JsonObject, result: str) -> list[JsonObject]:
    return [_result(call, output=result)]


def _answer_shell(call: JsonObject, result: str) -> list[JsonObject]:
    outcome = {"type": "exit", "exit_code": 1}
    return [_result(call, output=[{"stdout": "", "stderr": result, "outcome": outcome}])]


def _answer_tool_search(call: JsonObject, result: str) -> list[JsonObject]:
    return [_result(call, type="tool_search_output", execution="client", tools=[]), _aside(result)]


def _answer_mcp_approval(call: JsonObject, result: str) -> list[JsonObject]:
    refusal = {"approval_request_id": call.get("id"), "approve": False, "reason": result}
    return [{"type": "mcp_approval_response", **refusal}]


def _aside(result: str) -> JsonObject:
    return {"type": "message", "role": "user", "content": result}


FUNCTION = Form(
    "function_call",
    "fc",
    read=lambda item: "" if item.get("arguments") is None else item["arguments"],
    write=lambda _, text: {"arguments": text},
    answer=_answer_in_text,
    streamed=("arguments", "response.function_call_arguments"),
    kept=("namespace",),
)
CUSTOM = Form(
    "custom_tool_call",
    "ctc",
    read=lambda item: {"input": item.get("input")},
    write=lambda arguments, _: {"input": arguments["input"]},
    answer=_answer_in_text,
    streamed=("input", "response.custom_tool_call_input"),
    kept=("namespace",),
)
LOCAL_SHELL = Form(
    "local_shell_call",
    "lsh",
    read=lambda item: _filled(item.get("action"), "type"),
    write=lambda arguments, _: {"action": {"env": {}, **arguments, "type": "exec"}},
    answer=_answer_in_text,
    tool="local_shell",
)
SHELL = Form(
    "shell_call",
    "sh",
    read=lambda item: _filled(item.get("action"), "type"),
    write=lambda arguments, _: {"action": arguments},
    answer=_answer_shell,
    tool="shell",
)
APPLY_PATCH = Form(
    "apply_patch_call",
    "apc",
    read=_object_at("operation"),
    write=lambda arguments, _: {"operation": arguments},
    answer=lambda call, result: [_result(call, status="failed", output=result)],
    tool="apply_patch",
)
COMPUTER = Form(
    "computer_call",
    "cu",
    read=_read_computer,
    write=_write_computer,
    answer=lambda call, result: [_result(call, output=_NO_SCREENSHOT), _aside(result)],
    tool="computer",
    kept=("pending_safety_checks",),
)
TOOL_SEARCH = Form(
    "tool_search_call",
    "tsc",
    read=FUNCTION.read,
    write=lambda arguments, _: {"execution": "client", "arguments": arguments},
    answer=_answer_tool_search,
    tool="tool_search",
)
# The provider runs this call, but only once the client has approved it: so it can be held like any other.
MCP_APPROVAL = Form(
    "mcp_approval_request", "mcpr", read=FUNCTION.read, write=FUNCTION.write, answer=_answer_mcp_approval
)

FORMS = {
    form.type: form
    for form in (FUNCTION, CUSTOM, LOCAL_SHELL, SHELL, APPLY_PATCH, COMPUTER, TOOL_SEARCH, MCP_APPROVAL)
}


def form_of(item_type: str) -> Form:
    """For a type that isn't known, everything in the item counts as an argument."""
    return FORMS.get(item_type) or Form(
        item_type,
        "item",
        read=lambda item: {key: value for key, value in item.items() if key not in _IDENTITY},
        write=lambda arguments, _: dict(arguments),
        answer=None,
        tool=item_type.removesuffix("_call"),
    )


def tool_name(form: Form, item: JsonObject) -> str:
    """The name that rules know the item's tool by."""
    if form.tool is not None:
        return form.tool
    name = item.get("name")
    if not isinstance(name, str):
        return ""
    if form is MCP_APPROVAL:
        return f"mcp__{item.get('server_label')}__{name}"
    namespace = item.get("namespace")
    return f"{namespace}.{name}" if namespace else name
