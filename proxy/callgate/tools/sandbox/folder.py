"""One private folder: a tmpfs of a fixed size, in a mount namespace that only open descriptors keep alive.

So the kernel enforces its size, and it has no name on the host to steer or to guess. Closing the
descriptors frees it, whatever links, modes or depth it holds, and so does a crash of callgate.
"""

import os
import threading
from contextlib import ExitStack

from callgate.tools.sandbox.bubblewrap import Bubblewrap, Programs, SandboxFault

WORKDIR = "/work"

# Everywhere that a call can write, with the part of the tmpfs behind it.
_MOUNT_POINT = "/sys"  # It exists everywhere, and no sandbox needs what it covers.
_PLACES = {place: f"{_MOUNT_POINT}/{os.path.basename(place)}" for place in (WORKDIR, "/tmp", "/dev/shm")}
BINDS = tuple(word for place, source in _PLACES.items() for word in ("--bind", source, place))

# A tmpfs doesn't count its entries against its size, though each takes about this much memory.
_ENTRY_BYTES = 1024


class Folder:
    """Costs nothing until it is first entered."""

    def __init__(self, programs: Programs, size: int) -> None:
        self._programs = programs
        self._size = size
        self._making = threading.Lock()
        self._fds: list[int] = []  # The user namespace, the mount namespace, and the tmpfs.

    def enter(self) -> tuple[list[str], list[int]]:
        """The start of a command line that runs bubblewrap beside this folder, and its descriptors."""
        with self._making:
            self._fds = self._fds or self._make()
        user, mounts, tmpfs = self._fds
        for source in _PLACES.values():  # An earlier call may have shut the door on the next.
            os.chmod(os.path.basename(source), 0o755, dir_fd=tmpfs)
        programs = self._programs
        namespaces = [f"--user=/proc/self/fd/{user}", f"--mount=/proc/self/fd/{mounts}"]
        nsenter = [programs.nsenter, "--preserve-credentials", *namespaces]
        return [*programs.give_way, *programs.drop_root, *nsenter, programs.bwrap], [user, mounts]

    def used_bytes(self) -> int:
        if not self._fds:
            return 0
        usage = os.fstatvfs(self._fds[-1])
        return (usage.f_blocks - usage.f_bfree) * usage.f_frsize + self._entries() * _ENTRY_BYTES

    def has_too_many_entries(self) -> bool:
        return self._entries() * _ENTRY_BYTES > self._size

    def remove(self) -> None:
        while self._fds:
            os.close(self._fds.pop())

    def _entries(self) -> int:
        if not self._fds:
            return 0
        usage = os.fstatvfs(self._fds[-1])
        return usage.f_files - usage.f_ffree

    def _make(self) -> list[int]:
        arguments = ["--unshare-user", "--die-with-parent", "--dev-bind", "/", "/"]
        arguments += ["--size", str(self._size), "--tmpfs", _MOUNT_POINT]
        arguments += [word for source in _PLACES.values() for word in ("--dir", source)]
        with ExitStack() as stack:
            stdin, typed = os.pipe()
            stack.callback(os.close, stdin)
            stack.callback(os.close, typed)
            os.write(typed, b"\n")
            start = [*self._programs.drop_root, self._programs.bwrap]
            holder = stack.enter_context(Bubblewrap(start, [*arguments, "/bin/cat"], stdin=stdin))
            if (echoed := os.read(holder.output, 4096)) != b"\n":  # The echo says that the mounts are made.
                raise SandboxFault(echoed.decode(errors="replace").strip())
            return _open_all(
                [f"/proc/{holder.pid}/{name}" for name in ("ns/user", "ns/mnt", f"root{_MOUNT_POINT}")]
            )


def _open_all(paths: list[str]) -> list[int]:
    fds = []
    with ExitStack() as on_failure:
        for path in paths:
            fds.append(os.open(path, os.O_RDONLY))
            on_failure.callback(os.close, fds[-1])
        on_failure.pop_all()
    return fds
