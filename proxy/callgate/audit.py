"""The audit log: one JSON line for each decided call. A call whose line can't be written isn't released."""

import asyncio
import logging
import os
import stat
import sys
from collections.abc import Iterable
from http import HTTPStatus
from pathlib import Path

from callgate.errors import Failure, SetupError
from callgate.jsontext import JsonObject
from callgate.logs import can_write
from callgate.visible import json_line

log = logging.getLogger(__name__)

FORMAT_VERSION = 1

_PRIVATE = 0o600
_PIPE_PATIENCE_SECONDS = 5


class AuditLog:
    """Writes to a file, or with no path to standard output."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._torn = False  # The last write stopped in the middle of a line.
        self._turn = asyncio.Lock()
        # Arguments may hold secrets, and standard output is usually collected where many can read it.
        self.keeps_arguments = path is not None
        if path:
            self._prepare(path)

    async def write(self, entries: Iterable[JsonObject]) -> None:
        lines = b"".join(map(json_line, entries))
        try:
            if self._path:
                self._append(self._path, lines)
            else:
                await self._print(lines)
        except OSError as error:
            log.error("The audit log can't be written: %s", error.strerror or "nothing is reading it")
            message = "The audit log can't be written, so no call was released."
            raise Failure("audit_failed", message, status=HTTPStatus.SERVICE_UNAVAILABLE) from error

    def _prepare(self, path: Path) -> None:
        try:
            with open(path, "ab+", buffering=0, opener=_open_private) as file:
                status = os.fstat(file.fileno())
                if stat.S_ISREG(status.st_mode):
                    if status.st_uid == os.geteuid():
                        os.fchmod(file.fileno(), _PRIVATE)
                    self._torn = (
                        status.st_size > 0 and os.pread(file.fileno(), 1, status.st_size - 1) != b"\n"
                    )
        except OSError as error:
            raise SetupError(f"The audit log {path} can't be opened: {error.strerror}.") from None

    def _append(self, path: Path, lines: bytes) -> None:
        # Opened for each write, so that it can be rotated in any way, at any moment.
        descriptor = _open_private(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        try:
            self._put(descriptor, lines)
        finally:
            os.close(descriptor)

    async def _print(self, lines: bytes) -> None:
        descriptor = sys.stdout.fileno()
        if not can_write(descriptor):
            async with asyncio.timeout(_PIPE_PATIENCE_SECONDS), self._turn:
                while not can_write(descriptor):  # noqa: ASYNC110  (the loop can't watch it without unblocking it)
                    await asyncio.sleep(0.01)
        self._put(descriptor, lines)

    def _put(self, descriptor: int, lines: bytes) -> None:
        if self._torn:
            lines = b"\n" + lines
        while lines:
            lines = lines[os.write(descriptor, lines) :]
            self._torn = bool(lines)


def _open_private(path: str | Path, flags: int) -> int:
    return os.open(path, flags, _PRIVATE)
