"""callgate's log, on standard error: plain lines for a terminal, JSON lines for anything else."""

import logging
import select
import sys
from datetime import UTC, datetime

from callgate.visible import json_line, visible

_CONTEXT = ("request_id", "code", "status", "traceparent")  # Given with `extra=`.


def can_write(descriptor: int) -> bool:
    """Would a short write return at once? A pipe that nobody reads must not freeze every stream."""
    poller = select.poll()
    poller.register(descriptor, select.POLLOUT)
    return bool(poller.poll(0))


class _Handler(logging.StreamHandler):  # type: ignore[type-arg]
    def emit(self, record: logging.LogRecord) -> None:
        if can_write(self.stream.fileno()):
            super().emit(record)


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        request = f" (request {record.request_id})" if hasattr(record, "request_id") else ""
        return visible(f"{level}{super().format(record)}{request}", keep_newlines=True)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": super().format(record),
            **{key: value for key in _CONTEXT if (value := getattr(record, key, None))},
        }
        return json_line(line).decode().rstrip()


def start_logging(level: int = logging.INFO) -> None:
    handler = _Handler(sys.stderr)
    handler.setFormatter(_PlainFormatter() if sys.stderr.isatty() else _JsonFormatter())
    # Libraries log URLs, which may hold a secret, at the levels below this.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("callgate").setLevel(level)
