"""Single keys from a terminal, taken only once the person has had time to see what they answer."""

import os
import select
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

# Longer than a person's reaction, and than the pause before a held key starts to repeat.
QUIET_SECONDS = 0.8


class Keyboard:
    def __init__(self) -> None:
        self._fd = sys.stdin.fileno()
        self._line_mode = termios.tcgetattr(self._fd)
        self._ready_at = 0.0
        self.ready = False

    def __enter__(self) -> Self:
        tty.setcbreak(self._fd)
        return self

    def __exit__(self, *_error: object) -> None:
        # Flushed, so that stray keys don't reach the shell or the editor.
        termios.tcsetattr(self._fd, termios.TCSAFLUSH, self._line_mode)

    def hold_off(self) -> None:
        """Ignore keys until none has been pressed for a while. Call it when the question changes."""
        termios.tcdrain(sys.stdout.fileno())
        self._ready_at = time.monotonic() + QUIET_SECONDS
        self.ready = False

    def read(self, patience: float) -> str | None:
        """The key pressed within `patience` seconds, if it counts. EOFError if the terminal is gone."""
        if not select.select([self._fd], [], [], patience)[0]:
            self.ready = self.ready or time.monotonic() >= self._ready_at
            return None
        typed = os.read(self._fd, 4096)
        if typed in (b"", b"\x04"):
            raise EOFError
        key = typed.rstrip(b"\r\n")
        if self.ready and len(key) <= 1:
            return key.decode("latin-1")
        self.hold_off()  # Too early, or a paste, or an arrow key, whose last byte is a letter.
        return None

    @contextmanager
    def line_mode(self) -> Iterator[None]:
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()
