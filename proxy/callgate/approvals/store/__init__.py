"""Where pending approvals are listed: in this process, or on Valkey or Redis for several replicas."""

from contextlib import AbstractAsyncContextManager, nullcontext
from importlib.util import find_spec

from callgate.approvals.store.base import Store
from callgate.approvals.store.memory import MemoryStore
from callgate.errors import SetupError

__all__ = ["Store", "open_store"]


def open_store(url: str | None) -> AbstractAsyncContextManager[Store]:
    """No error quotes `url`, which may hold a password."""
    if not url:
        return nullcontext(MemoryStore())
    if not url.startswith(("redis://", "rediss://", "unix://")):
        raise SetupError("--store must be a redis://, rediss:// or unix:// URL, for Valkey too.")
    if find_spec("redis") is None:
        raise SetupError("--store needs redis-py. In callgate's source folder: pip install '.[redis]'")
    from callgate.approvals.store.valkey import ValkeyStore

    return ValkeyStore(url)
