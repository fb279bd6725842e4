"""The memory that all of a sandbox's processes use. A resource limit only knows one process at a time."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# Files' pages are left out: the system's are shared with the host, and the folder has its own limit.
_RESIDENT = re.compile(rb"^(?:RssAnon|VmSwap):\s+(\d+) kB", re.MULTILINE)
_PAGE_TABLES = re.compile(rb"^VmPTE:\s+(\d+) kB", re.MULTILINE)
_PROPORTIONAL = re.compile(rb"^(?:Pss_Anon|SwapPss):\s+(\d+) kB", re.MULTILINE)


def uses_more_than(limit: int, first_pid: int) -> bool:
    proc = Path(f"/proc/{first_pid}/root/proc")
    try:
        if proc.stat().st_dev == os.stat("/proc").st_dev:  # Still being set up: this is the host's.
            return False
        processes = [entry for entry in proc.iterdir() if entry.name.isdigit()]
    except (FileNotFoundError, ProcessLookupError, PermissionError):  # Each can mean that it has ended.
        return False
    # The quick sum counts what forked processes share once for each, so the slow one has the last word.
    return _total(processes, exact=False) > limit and _total(processes, exact=True) > limit


def _total(processes: list[Path], *, exact: bool) -> int:
    return sum(_used_by(process, exact=exact) for process in processes)


def _used_by(process: Path, *, exact: bool) -> int:
    for thread in _threads(process):
        status = _read(thread / "status")
        if resident := _sum(_RESIDENT, status):
            share = _sum(_PROPORTIONAL, _read(thread / "smaps_rollup")) if exact else 0
            return (share or resident) + _sum(_PAGE_TABLES, status)
    return 0


def _threads(process: Path) -> Iterator[Path]:
    """The main thread, then the others, since a main thread that has ended reports no memory."""
    yield process
    with suppress(OSError):
        yield from (process / "task").iterdir()


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:  # It has just ended.
        return b""


def _sum(pattern: re.Pattern[bytes], text: bytes) -> int:
    return 1024 * sum(map(int, pattern.findall(text)))
