"""Loading the policy file again: on SIGHUP, and with --watch when it has changed."""

import asyncio
import logging
from pathlib import Path

from callgate.errors import SetupError
from callgate.gate.context import Services
from callgate.policy.load import load_policy
from callgate.server.setup import Setup

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
# Half of a file may be a valid, laxer policy, so a change counts only when it has stood for this many polls.
_SETTLED_POLLS = 5


class Reloader:
    def __init__(self, path: Path, setup: Setup, services: Services) -> None:
        self._path = path
        self._setup = setup
        self._services = services
        self._asked = asyncio.Event()

    def ask(self) -> None:
        self._asked.set()

    async def run(self) -> None:
        while True:
            await self._asked.wait()
            self._asked.clear()
            await self._reload()

    async def watch(self, loaded: object) -> None:
        """Polling follows a ConfigMap's swapped symlinks, and works on every file system."""
        seen, polls = loaded, 0
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            now = file_state(self._path)
            polls = polls + 1 if now == seen else 0
            seen = now
            if now != loaded and polls >= _SETTLED_POLLS:
                loaded = now
                self.ask()

    async def _reload(self) -> None:
        services = self._services
        try:
            policy = await asyncio.to_thread(load_policy, self._path)  # Its tests may take a while.
            if policy.file.server_tools != services.live.policy.file.server_tools:
                raise SetupError("`server_tools` has changed, which takes a restart.")
            secrets, router = self._setup.prepare(policy, services.router)
        except Exception as error:
            expected = isinstance(error, SetupError)
            log.error(
                "The policy was not reloaded; the last good one stays.\n%s", error, exc_info=not expected
            )
            self._count("failed")
            return
        services.live.replace(policy, secrets)
        services.router = router
        log.info("Reloaded the policy %s (%s).", self._path, policy.hash)
        self._count("ok")

    def _count(self, result: str) -> None:
        self._services.metrics.reloads(result).inc()
        self._services.metrics.policy_current.set(result == "ok")


def file_state(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
