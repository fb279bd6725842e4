"""Waiting for what happens in another process or thread."""

import socket
import time


def eventually(condition, *, timeout=20, what=None):
    """The first true value of `condition()`. The timeout is generous, as it only ends a failing test."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what or condition}"
        time.sleep(0.01)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
