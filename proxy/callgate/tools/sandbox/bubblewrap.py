"""Starts bubblewrap with an empty environment, and never as root."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from signal import SIGKILL
from typing import Self

from callgate import jsontext

# The kernel exempts root from the limit on processes, and lets it read its files even with no capability.
_NOBODY = 65534


class SandboxFault(Exception):
    """The sandbox itself failed, not the code in it."""


class Programs:
    """The host's programs that a sandbox is made with."""

    def __init__(self, path: str | None) -> None:
        self._path = path
        self.bwrap = self._find("bwrap")
        self.nsenter = self._find("nsenter")
        # When the host runs short of time or memory, calls lose first.
        self.give_way = [self._find("nice"), "-n", "10", self._find("choom"), "-n", "1000", "--"]
        self.drop_root = []
        if os.geteuid() == 0:
            ids = [f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"]
            self.drop_root = [self._find("setpriv"), *ids]

    def _find(self, name: str) -> str:
        found = shutil.which(name, path=self._path)
        if found is None:
            raise SandboxFault(f"`{name}` is not on the PATH")
        return os.path.abspath(found)


class Bubblewrap:
    """A running bubblewrap. Leaving the block kills what is left of it, and waits until it is gone.

    `output` is its standard output and error, and ends when it does. `pid` is the first process inside.
    """

    def __init__(
        self, start: Sequence[str], arguments: Sequence[str], *, stdin: int, fds: Sequence[int] = ()
    ) -> None:
        info, info_end = os.pipe()
        with open(info, "rb") as report:
            try:
                self._process = subprocess.Popen(
                    [*start, "--info-fd", str(info_end), *arguments],
                    env={},  # --clearenv leaves bubblewrap's own, where /proc could show it.
                    cwd="/",
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=(info_end, *fds),
                    start_new_session=True,
                )
                assert self._process.stdout
                self.output = self._process.stdout.fileno()
                os.fchmod(self.output, 0o666)  # Or another user couldn't write to /dev/stderr.
            finally:
                os.close(info_end)
            reported = report.read()
        if not reported:
            complaint = self._process.communicate()[0]
            raise SandboxFault(complaint.decode(errors="replace").strip())
        self.pid: int = jsontext.loads(reported)["child-pid"]

    def wait(self) -> int:
        return self._process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            if self._process.poll() is None:
                # The kernel kills a PID namespace with its first process; bubblewrap exits after the last.
                with suppress(ProcessLookupError):
                    os.kill(self.pid, SIGKILL)
