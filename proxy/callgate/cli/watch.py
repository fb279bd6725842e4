"""`callgate approvals watch`: one call at a time, answered with one key."""

import json
import os
import queue
import shlex
import shutil
import subprocess
import tempfile
import threading
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from callgate.calls import parse_arguments
from callgate.cli import card
from callgate.cli.admin_client import AdminClient, AdminError
from callgate.cli.follow import Waiting, follow
from callgate.cli.keyboard import Keyboard
from callgate.jsontext import JsonObject
from callgate.visible import json_line, visible

REMEMBER = "10m"

_POLL_SECONDS = 0.03


def ask_at_terminal(admin: AdminClient, reason: str | None) -> None:
    events: queue.SimpleQueue[JsonObject | AdminError] = queue.SimpleQueue()

    def read_events() -> None:
        try:
            for event in follow(admin):
                events.put(event)
        except AdminError as error:
            events.put(error)

    threading.Thread(target=read_events, daemon=True).start()
    with suppress(KeyboardInterrupt, EOFError), Keyboard() as keyboard:
        interview = Interview(admin, keyboard, reason)
        try:
            interview.hear(events.get())
            while interview.step():
                while not events.empty():
                    interview.hear(events.get())
        finally:
            interview.set_status("")


class Interview:
    """Keys answer `_shown`, which changes only in `_show`, and that makes the keyboard hold off."""

    def __init__(self, admin: AdminClient, keyboard: Keyboard, reason: str | None) -> None:
        self._admin = admin
        self._keyboard = keyboard
        self._reason = reason
        self._waiting = Waiting()
        self._shown: JsonObject | None = None
        self._edit: JsonObject | None = None
        self._status = ""

    def hear(self, event: JsonObject | AdminError) -> None:
        if isinstance(event, AdminError):
            raise event
        self._waiting.apply(event)
        if self._shown and self._shown["id"] not in self._waiting.pending:
            self._finish(
                card.render_ending(event["data"]) if event["type"] == "ended" else "No longer waiting."
            )

    def step(self) -> bool:
        """Bring the screen up to date, and take a key if there is one. False to quit."""
        if self._shown is None and self._waiting.pending:
            self._show(next(iter(self._waiting.pending.values())), ring=True)
        self.set_status(self._question())
        key = self._keyboard.read(_POLL_SECONDS)
        if key and self._shown:
            self._act(key, self._shown)
        return key != "q"

    def set_status(self, text: str) -> None:
        """The last line of the screen, which is rewritten in place."""
        if text != self._status:
            self._status = text
            print(f"\r\x1b[K{text[: shutil.get_terminal_size().columns - 1]}", end="", flush=True)

    def _question(self) -> str:
        if self._waiting.trouble:
            return visible(self._waiting.trouble)
        if self._shown is None:
            return "No calls are waiting. (q quits)"
        if not self._keyboard.ready:
            return "..."
        remember = " [r]emember" if self._shown["can_remember"] else ""
        more = f" ({len(self._waiting.pending) - 1} more)" if len(self._waiting.pending) > 1 else ""
        return f"[a]llow [d]eny [w]hy+deny [e]dit{remember} [s]kip [q]uit{more} "

    def _act(self, key: str, approval: JsonObject) -> None:
        match key:
            case "a":
                self._answer(approval, "Allowed.", "allow", arguments=self._edit)
            case "r":
                done = f"Allowed, and remembered for {REMEMBER}."
                self._answer(approval, done, "allow", arguments=self._edit, remember=REMEMBER)
            case "d":
                self._answer(approval, "Denied.", "deny", reason=self._reason)
            case "w":
                self.set_status("")
                with self._keyboard.line_mode():
                    reason = input("Deny, and tell the model: ")
                self._answer(approval, "Denied.", "deny", reason=reason)
            case "e":
                self._edit_arguments(approval)
            case "s":
                self._waiting.pending[approval["id"]] = self._waiting.pending.pop(approval["id"])
                self._finish("Skipped.")

    def _answer(self, approval: JsonObject, done: str, decision: str, **fields: object) -> None:
        try:
            self._admin.answer(approval["id"], decision, **fields)
        except AdminError as error:
            done = f"Not taken: {error}"
            if error.status != HTTPStatus.NOT_FOUND:
                self._say(done)
                return
        del self._waiting.pending[approval["id"]]
        self._finish(done)

    def _edit_arguments(self, approval: JsonObject) -> None:
        self.set_status("")
        try:
            with self._keyboard.line_mode():
                edit = _edited(approval["arguments"] if self._edit is None else self._edit)
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            self._say(visible(f"Not edited: {error}."))
            return
        self._say("With your edit:")
        self._show(approval, edit=edit)

    def _show(self, approval: JsonObject, *, edit: JsonObject | None = None, ring: bool = False) -> None:
        self._shown, self._edit = approval, edit
        size = shutil.get_terminal_size()
        shown = approval if edit is None else {**approval, "arguments": edit, "parts": []}
        text = card.render(shown, width=size.columns, colour=card.wants_colour(), now=self._waiting.now)
        if (rows := text.count("\n") + 1) >= size.lines:
            text += f"\nThis call takes {rows} lines: scroll up to read all of it."
        self._say("\a" * ring + f"\n{text}")
        self._keyboard.hold_off()

    def _finish(self, message: str) -> None:
        self._shown = None
        self._say(message)

    def _say(self, text: str) -> None:
        self.set_status("")
        print(text, flush=True)


def _edited(arguments: JsonObject) -> JsonObject:
    editor = shlex.split(os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi")
    entries = ",\n".join(
        f"  {json.dumps(name)}: {json_line(value).decode().rstrip()}" for name, value in arguments.items()
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "arguments.json")
        # Padded, since editors obey a modeline in a file's first or last few lines.
        path.write_text("{" + "\n" * 5 + entries + "\n" * 5 + "}\n")
        subprocess.run([*editor, path], check=True)
        return parse_arguments(path.read_text("utf-8").strip() or "null")[0]
