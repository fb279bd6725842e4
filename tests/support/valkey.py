"""A real Valkey on a port of its own."""

import shutil
import socket
import subprocess
from pathlib import Path

import pytest
import redis

from tests.support import parts
from tests.support.waiting import eventually, free_port


class Valkey:
    """`command` runs a command on it. It saves a backup only when told to, and loads that at a start."""

    def __init__(self, folder, *, password=None):
        program = Path(shutil.which("valkey-server") or parts.HOME / "valkey" / "bin" / "valkey-server")
        parts.require(program, "valkey-server isn't installed: `make parts`")
        self.port, self._password = free_port(), password
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}"
        self._command = [
            program,
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--save",
            "",
            "--dir",
            folder,
        ]
        self._command += ["--requirepass", password] if password else []
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        eventually(self._listens, what="Valkey to listen")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def command(self, *words):
        with redis.Redis("127.0.0.1", self.port, password=self._password, protocol=2) as client:
            return client.execute_command(*words)

    def listed_ids(self):
        """Of the approvals that it holds, read from the keys themselves."""
        keys = self.command("KEYS", "callgate:*:holds:*")
        return {field.decode() for key in keys for field in self.command("HKEYS", key) if field}

    def _listens(self):
        assert self.process.poll() is None, "Valkey exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


@pytest.fixture
def valkey(tmp_path):
    with Valkey(tmp_path) as server:
        yield server
