"""Runs a client so that it can't see the user's settings, and so that any call home fails the test."""

import os
import select
import socket
import subprocess


def run_offline(command, *, home, stdin="", env=None):
    """The finished process. What it sends beyond loopback goes to a proxy port that never answers."""
    with socket.create_server(("127.0.0.1", 0)) as tripwire:
        proxy = f"http://127.0.0.1:{tripwire.getsockname()[1]}"
        environ = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            **dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"], proxy),
            **dict.fromkeys(["NO_PROXY", "no_proxy"], "127.0.0.1"),
            **(env or {}),
        }
        process = subprocess.run(
            command, input=stdin, env=environ, cwd=home, capture_output=True, text=True, timeout=110
        )
        if select.select([tripwire], [], [], 0)[0]:
            with tripwire.accept()[0] as connection:
                raise AssertionError(f"The client tried to call out: {connection.recv(200)}")
    return process
