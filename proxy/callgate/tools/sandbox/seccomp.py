"""A seccomp filter for what namespaces and resource limits leave open."""

import errno
import mmap
import socket
import struct

from callgate.tools.sandbox.bubblewrap import SandboxFault

# Each machine's column in the tables of numbers below, and its AUDIT_ARCH value.
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}

# These answer "not implemented", which makes libraries take their older way.
_MISSING = {
    # Memory that belongs to no process, and so would escape the count.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    # The keyrings of callgate's login, which no namespace parts.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # Control of the first process, which could then be made to outlive callgate.
    "ptrace": (101, 117),
    "process_vm_writev": (311, 271),
    # Large parts of the kernel that ordinary code doesn't need. io_uring would also get past this filter.
    "io_uring_setup": (425, 425),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "syslog": (103, 116),
}
_MMAP = (9, 222)
_SOCKET = (41, 198)
_FIRST_X32_NUMBER = 0x40000000

# Classic BPF, as in linux/filter.h and linux/seccomp.h. A jump skips that many instructions.
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _FOURTH_ARGUMENT = 0, 4, 16, 40


def _step(operation: int, value: int, *, then: int = 0, otherwise: int = 0) -> bytes:
    return struct.pack("HBBI", operation, then, otherwise, value)


def _fail(error: int) -> bytes:
    return _step(_RETURN, 0x00050000 | error)


_ALLOW = _step(_RETURN, 0x7FFF0000)


def _when(value: int, *steps: bytes) -> list[bytes]:
    return [_step(_IF_EQUAL, value, otherwise=len(steps)), *steps]


def program(machine: str) -> bytes:
    if machine not in _MACHINES:
        raise SandboxFault(f"it runs on {' and '.join(_MACHINES)}, and this machine is {machine}")
    column, architecture = _MACHINES[machine]
    # Another calling convention numbers its calls differently, so none of them is let through.
    steps = [_step(_LOAD, _ARCHITECTURE), _step(_IF_EQUAL, architecture, then=1), _fail(errno.ENOSYS)]
    steps += [_step(_LOAD, _NUMBER), _step(_IF_AT_LEAST, _FIRST_X32_NUMBER, otherwise=1), _fail(errno.ENOSYS)]
    for numbers in _MISSING.values():
        steps += _when(numbers[column], _fail(errno.ENOSYS))
    steps += _when(_MMAP[column], *_no_anonymous_sharing())
    steps += _when(_SOCKET[column], *_only_namespaced_sockets())
    return b"".join([*steps, _ALLOW])


def _no_anonymous_sharing() -> list[bytes]:
    """Such pages stay allocated once they are unmapped. Files in /dev/shm do the same job, within a limit."""
    both = mmap.MAP_SHARED | mmap.MAP_ANONYMOUS
    return [_step(_LOAD, _FOURTH_ARGUMENT), _step(_AND, both), *_when(both, _fail(errno.EPERM)), _ALLOW]


def _only_namespaced_sockets() -> list[bytes]:
    """A network namespace doesn't confine every family: AF_VSOCK reaches a virtual machine's host."""
    families = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)
    allowed = [step for family in families for step in _when(family, _ALLOW)]
    return [_step(_LOAD, _FIRST_ARGUMENT), *allowed, _fail(errno.EAFNOSUPPORT)]
