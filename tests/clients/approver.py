"""An operator who takes several heartbeats over each call."""

import threading
import time
from contextlib import contextmanager

HEARTBEAT = 0.05
PAUSE = 8 * HEARTBEAT
REASON = "Not that one."


@contextmanager
def slow_approver(callgate):
    """Denies each held call that has the word `forbidden` in it, and allows the others."""
    stopped = threading.Event()

    def watch():
        first_seen = {}
        while not stopped.wait(HEARTBEAT):
            for approval in callgate.pending():
                if time.monotonic() - first_seen.setdefault(approval["id"], time.monotonic()) < PAUSE:
                    continue
                if "forbidden" in str(approval["arguments"]):
                    callgate.approve(approval["id"], "deny", reason=REASON)
                else:
                    callgate.approve(approval["id"], "allow")

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
