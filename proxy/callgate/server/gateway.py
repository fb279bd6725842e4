"""Putting callgate together, starting it, and draining it."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from callgate.addresses import is_loopback
from callgate.approvals.desk import Desk
from callgate.approvals.store import open_store
from callgate.audit import AuditLog
from callgate.backends.transports import Transports
from callgate.gate.context import Services
from callgate.metrics import Metrics
from callgate.policy.live import LivePolicy
from callgate.policy.load import default_policy, load_policy, preset_path
from callgate.policy.policy import Policy
from callgate.policy.secrets import ADMIN_TOKEN_ENV
from callgate.server.admin import admin_app
from callgate.server.listener import Listener
from callgate.server.options import Options
from callgate.server.probes import Probes
from callgate.server.proxy import ProxyApp
from callgate.server.reload import Reloader, file_state
from callgate.server.setup import Setup

if TYPE_CHECKING:
    from callgate.tools.toolbox import Toolbox

log = logging.getLogger(__name__)

_LAST_WORDS_SECONDS = 1  # For the error events of exchanges that were cut off.


class Gateway:
    """A running callgate, from `open_gateway`."""

    services: Services
    proxy: Listener
    admin: Listener
    made_token: str | None = None  # An admin token that nobody has been told yet.
    reloader: Reloader | None = None

    def __init__(self, stack: AsyncExitStack) -> None:
        self._stack = stack
        self._chores: list[asyncio.Task[None]] = []

    @property
    def console_url(self) -> str:
        url = self.services.live.policy.file.approvals.console_url or _reachable(self.admin.url)
        return f"{url.rstrip('/')}/" + (f"#token={self.made_token}" if self.made_token else "")

    def in_background(self, chore: Coroutine[Any, Any, None]) -> None:
        self._chores.append(asyncio.create_task(chore))

    def cut_off(self) -> None:
        self._app.cut_off()

    async def _start(self, setup: Setup, policy: Policy, policy_path: Path | None) -> None:
        options, enter = setup.options, self._stack.enter_async_context
        _, router = setup.prepare(policy)
        live = LivePolicy(policy, setup.environ)
        self.proxy = self._stack.enter_context(closing(Listener(options.host, options.port, "--port")))
        self.admin = self._stack.enter_context(
            closing(Listener(options.admin_host, options.admin_port, "--admin-port"))
        )
        audit = AuditLog(options.audit)
        store = await enter(open_store(options.store))
        desk = await enter(Desk(store, live, console_url=_reachable(self.admin.url)))
        toolbox = await self._open_toolbox(policy, setup, private=[policy_path, options.audit])
        self.services = Services(live, router, desk, audit, Metrics(), toolbox)
        self.services.metrics.pending.set_function(lambda: desk.pending_here)
        self.services.metrics.tasks.set_function(lambda: len(asyncio.all_tasks()))
        self._probes = Probes(self.services)
        self._app = ProxyApp(self.services, on_loopback=is_loopback(options.host))
        stalled = policy.file.limits.client_send
        await self.admin.start(
            admin_app(desk, live, host=options.admin_host, open_routes=self._probes.routes()), stalled
        )
        await self.proxy.start(self._app, stalled)
        self._stack.push_async_callback(self._drain)

    async def _open_toolbox(
        self, policy: Policy, setup: Setup, private: list[Path | None]
    ) -> "Toolbox | None":
        if policy.file.server_tools is None:
            return None
        from callgate.tools.toolbox import Toolbox

        toolbox = Toolbox(policy.file.server_tools, setup.environ, private=[path for path in private if path])
        return await self._stack.enter_async_context(toolbox)

    async def _drain(self) -> None:
        """The admin port goes last, so that probes and metrics see the drain."""
        self._probes.draining = True
        self.services.desk.drain()
        for chore in self._chores:
            chore.cancel()
        if not await self.proxy.stop(self.services.live.policy.file.limits.drain):
            log.warning("The grace period is over; ending the requests that are still running.")
            self.cut_off()
            if not await self.proxy.stop(_LAST_WORDS_SECONDS):
                await self.proxy.abort()
        if not await self.admin.stop(_LAST_WORDS_SECONDS):
            await self.admin.abort()


@asynccontextmanager
async def open_gateway(
    options: Options, environ: Mapping[str, str], transports: Transports, *, can_show_token: bool
) -> AsyncIterator[Gateway]:
    """Raises a SetupError for anything that stops the start."""
    path = options.policy or (preset_path(options.preset) if options.preset else None)
    loaded = file_state(path) if path else None  # Before the load, so that no change falls between them.
    policy = load_policy(path) if path else default_policy()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(transports.aclose)
        gateway = Gateway(stack)
        if can_show_token and not policy.file.approvers and not environ.get(ADMIN_TOKEN_ENV, "").strip():
            gateway.made_token = secrets.token_hex(16)
            environ = {**environ, ADMIN_TOKEN_ENV: gateway.made_token}
        setup = Setup(options, environ, transports)
        await gateway._start(setup, policy, path)
        if path:
            gateway.reloader = Reloader(path, setup, gateway.services)
            gateway.in_background(gateway.reloader.run())
            if options.watch:
                gateway.in_background(gateway.reloader.watch(loaded))
        yield gateway


def _reachable(url: str) -> str:
    return url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
