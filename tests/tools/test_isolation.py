"""What code in the sandbox can't see, reach or leave behind. Real bubblewrap throughout."""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import callgate
from tests.tools.sandboxing import Sleeper, python, require_bubblewrap, sandboxed, shell, until


@pytest.fixture
def shared():
    """A folder that the sandbox's user may read, unlike `tmp_path`."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"import socket; socket.create_connection({server.getsockname()}); print('connected')"


async def test_the_environment_is_out_of_sight(monkeypatch):
    monkeypatch.setenv("BACKEND_KEY", "hunter2")
    async with sandboxed() as toolbox:
        seen = await shell(toolbox, "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline")
    assert "HOME=/work" in seen and "hunter2" not in seen


async def test_the_hosts_files_are_out_of_sight(toolbox, shared):
    for path in (
        shared,
        callgate.__file__,
        __file__,
        "/etc/shadow",
        "/usr/local/etc",
        "/usr/src",
        "/home",
        "/sys",
    ):
        assert await shell(toolbox, f"test -e '{path}' || echo absent") == "absent\n", path


async def test_no_descriptor_is_inherited(toolbox):
    code = "import os; print([fd for fd in range(1024) if os.path.exists(f'/proc/self/fd/{fd}')])"
    assert await python(toolbox, code) == "[0, 1, 2]\n"
    assert await shell(toolbox, "ls /proc/1/fd") == "0\n1\n2\n"


async def test_only_the_folder_is_writable(toolbox):
    places = "/ /usr /usr/bin /etc /dev /call /proc/sys/kernel/hostname /work /tmp /dev/shm"
    writable = await shell(toolbox, f"for p in {places}; do test -w $p && echo $p; done")
    assert writable.split() == ["/work", "/tmp", "/dev/shm"]


async def test_private_files_are_covered_inside_a_shown_folder(shared):
    for name in (
        "policy.yaml",
        "conf/policy.yaml",
        "conf/policy.yaml.old",
        "closed/in/audit",
        "real/linked",
        "data",
    ):
        (shared / name).parent.mkdir(parents=True, exist_ok=True)
        (shared / name).write_text("public\n" if name == "data" else "secret\n")
    (shared / "closed").chmod(0o700)
    (shared / "link").symlink_to("real/linked")
    private = [
        shared / name for name in ("policy.yaml", "conf/policy.yaml", "closed/in/audit", "link", "none")
    ]
    async with sandboxed(read_only=[str(shared)], private=private) as toolbox:
        assert (
            await shell(toolbox, f"find -L {shared} -type f -exec cat {{}} + 2>/dev/null; true") == "public\n"
        )


async def test_an_installed_callgate_is_covered(shared, monkeypatch):
    (shared / "callgate").mkdir()
    (shared / "callgate/__init__.py").touch()
    monkeypatch.setattr(callgate, "__file__", str(shared / "callgate/__init__.py"))
    async with sandboxed(read_only=[str(shared)]) as toolbox:
        assert await shell(toolbox, f"ls -A {shared}/callgate") == "(no output)"


async def test_programs_of_a_read_only_folder_come_first(shared):
    (shared / "bin").mkdir()
    (shared / "bin/ls").write_text("#!/bin/sh\necho mine")
    (shared / "bin/ls").chmod(0o755)
    async with sandboxed(read_only=[str(shared)]) as toolbox:
        assert await shell(toolbox, "ls") == "mine\n"


async def test_code_never_runs_as_the_hosts_root_and_its_source_is_on_no_command_line(toolbox):
    sleeper = Sleeper()
    running = asyncio.create_task(shell(toolbox, f"{sleeper.command} # hunter2"))
    await until(sleeper.pids)
    pid = sleeper.pids()[0]
    while pid != os.getpid():
        owner, command_line, pid = _about(pid)
        assert owner != 0 and b"hunter2" not in command_line
    running.cancel()


def _about(pid):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["Uid"].split()[0]), Path(f"/proc/{pid}/cmdline").read_bytes(), int(status["PPid"])


async def test_the_hosts_ports_are_out_of_reach(toolbox, listener):
    assert "ConnectionRefusedError" in await python(toolbox, listener)


async def test_with_network_on_loopback_is_reachable_and_names_resolve(listener):
    async with sandboxed(network=True) as toolbox:
        assert await python(toolbox, listener) == "connected\n"
        assert (
            await python(toolbox, "import socket; print(socket.gethostbyname('localhost'))") == "127.0.0.1\n"
        )
        assert "with network" in toolbox.builtin_tools[0].description


@pytest.mark.parametrize(
    ("attempt", "error"),
    [
        ("os.memfd_create('m')", "ENOSYS"),
        ("check(libc.shmget(0, 4096, 0o600))", "ENOSYS"),
        ("check(libc.ptrace(0, 0, 0, 0))", "ENOSYS"),
        ("mmap.mmap(-1, 4096)", "EPERM"),
        ("mmap.mmap(os.open('/dev/zero', os.O_RDWR), 4096)", "ENODEV"),
        ("socket.socket(socket.AF_VSOCK)", "EAFNOSUPPORT"),
        ("check(libc.unshare(0x10000000))", "ENOSPC"),
        ("open('/proc/1/mem', 'r+b')", "EROFS"),
    ],
)
async def test_ways_around_the_limits_are_closed(toolbox, attempt, error):
    code = f"""
import ctypes, errno, mmap, os, socket
libc = ctypes.CDLL(None, use_errno=True)
def check(result):
    if result < 0: raise OSError(ctypes.get_errno(), "")
try: {attempt}
except OSError as error: print(errno.errorcode[error.errno])
"""
    assert await python(toolbox, code) == f"{error}\n"


async def test_nothing_outlives_its_call(toolbox):
    sleeper = Sleeper()
    command = f"setsid nohup {sleeper.command} & ({sleeper.command} &); sleep 0.1; echo left"
    assert await shell(toolbox, command) == "left\n"
    assert sleeper.pids() == []


async def test_cancelling_kills_the_call(toolbox):
    sleeper = Sleeper()
    running = asyncio.create_task(shell(toolbox, f"trap '' TERM; setsid {sleeper.command} & wait"))
    await until(sleeper.pids)
    running.cancel()
    await until(lambda: not sleeper.pids())
    assert running.cancelled()


async def test_cancelling_at_any_moment_leaks_nothing():
    sleeper = Sleeper()
    before = len(os.listdir("/proc/self/fd"))
    async with sandboxed(calls=2) as toolbox:
        for step in range(20):
            running = asyncio.create_task(shell(toolbox, sleeper.command))
            await asyncio.sleep(step / 1000)
            running.cancel()
        assert await shell(toolbox, "echo still here") == "still here\n"
    assert sleeper.pids() == [] and len(os.listdir("/proc/self/fd")) == before


async def test_shutting_down_ends_running_and_waiting_calls():
    sleeper = Sleeper()
    async with sandboxed(calls=1) as toolbox:
        calls = asyncio.gather(*(shell(toolbox, sleeper.command) for _ in range(3)))
        await until(sleeper.pids)
    assert sleeper.pids() == [] and await calls == ["Stopped: callgate is shutting down."] * 3


def test_a_killed_callgate_takes_its_calls_with_it():
    require_bubblewrap()
    sleeper = Sleeper()
    code = f"""
import asyncio
from tests.tools.sandboxing import sandboxed, shell
async def main():
    async with sandboxed() as toolbox:
        await shell(toolbox, {sleeper.command!r})
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parents[2]) as process:
        try:
            asyncio.run(until(sleeper.pids))
        finally:
            process.kill()
    asyncio.run(until(lambda: not sleeper.pids()))
