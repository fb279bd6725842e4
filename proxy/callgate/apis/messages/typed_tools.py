"""Tools that a request declares by `type` alone and that the client runs, with the schemas they imply.

Rules can only allow arguments that a tool declares, so each schema names them all. It demands little,
since the arguments differ between a tool's dated versions.
"""

from callgate.jsontext import JsonObject

_TEXT = {"type": "string"}
_WHOLE = {"type": "integer"}
_NUMBER = {"type": "number"}
_WHOLES = {"type": "array", "items": _WHOLE}

_FILE_COMMANDS = ["view", "create", "str_replace", "insert"]
_FILE_ARGUMENTS: JsonObject = {
    **dict.fromkeys(("path", "file_text", "old_str", "new_str", "insert_text"), _TEXT),
    "insert_line": _WHOLE,
    "view_range": _WHOLES,
}


def _object(*required: str, **properties: JsonObject) -> JsonObject:
    return {"type": "object", "properties": properties, "required": list(required)}


def _one_of(*values: str) -> JsonObject:
    return {"type": "string", "enum": list(values)}


# By the type without its date: a description, and the schema.
TYPED_TOOLS: dict[str, tuple[str, JsonObject]] = {
    "bash": (
        "Run a command in a bash shell, or restart the shell.",
        _object(command=_TEXT, restart={"type": "boolean"}),
    ),
    "text_editor": (
        "View, create and edit files.",
        _object("command", "path", command=_one_of(*_FILE_COMMANDS, "undo_edit"), **_FILE_ARGUMENTS),
    ),
    "memory": (
        "Keep notes in files under /memories.",
        _object(
            "command",
            command=_one_of(*_FILE_COMMANDS, "delete", "rename"),
            old_path=_TEXT,
            new_path=_TEXT,
            **_FILE_ARGUMENTS,
        ),
    ),
    "computer": (
        "Use the mouse and the keyboard, and take screenshots.",
        _object(
            "action",
            **dict.fromkeys(("action", "text", "key", "scroll_direction"), _TEXT),
            **dict.fromkeys(("coordinate", "start_coordinate", "region"), _WHOLES),
            **dict.fromkeys(("scroll_amount", "duration"), _NUMBER),
        ),
    ),
    "wait": ("Wait until a running call has a result.", _object(timeout_seconds=_NUMBER)),
}

_CLICKS = "left_click right_click middle_click double_click triple_click"

# By toolset: groups of members, and the names of their arguments.
_MEMBERS = {
    "computer": {
        _CLICKS: "coordinate text",
        "screenshot cursor_position left_mouse_down left_mouse_up": "",
        "left_click_drag": "start_coordinate coordinate text",
        "mouse_move": "coordinate",
        "scroll": "scroll_direction scroll_amount coordinate text",
        "type key hold_key": "text repeat duration",
        "wait": "duration",
        "zoom": "region",
    },
    "browser": {
        _CLICKS: "target modifiers tab_id",
        "hover mouse_move left_mouse_down left_mouse_up scroll_to": "target tab_id",
        "screenshot get_page_text read_console read_network switch_tab close_tab": "tab_id",
        "list_tabs new_tab": "",
        "file_upload": "target paths document_ids tab_id",
        "find": "query tab_id",
        "form_input": "target value tab_id",
        "javascript_exec": "text tab_id",
        "left_click_drag": "from target tab_id",
        "navigate": "url tab_id",
        "read_page": "ref depth filter tab_id",
        "scroll": "target scroll_direction scroll_amount tab_id",
        "type key hold_key": "text repeat duration tab_id",
        "wait": "duration tab_id",
        "zoom": "region tab_id",
    },
}

# By the type without its date: each member's schema.
TOOLSETS: dict[str, dict[str, JsonObject]] = {
    f"{toolset}_toolset": {
        member: _object(**{argument: {} for argument in arguments.split()})
        for members, arguments in groups.items()
        for member in members.split()
    }
    for toolset, groups in _MEMBERS.items()
}
