"""Structured logging: one JSON object per line, with the ids of the current run and trace."""

import json
import logging
import os
import sys
from contextvars import ContextVar
from datetime import UTC, datetime

from coterie._internal import control_socket

_EXPORT_LOG_INTERVAL_SECONDS = 300

current_run: ContextVar[tuple[str, str] | None] = ContextVar("current_run", default=None)
"""The run's id and its `traceparent`."""


class _JsonFormatter(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": self._service,
            "message": record.getMessage(),
        }
        if run := current_run.get():
            fields |= {"run_id": run[0], "trace_id": run[1][3:35]}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)


class _ExportLogRateLimiter(logging.Filter):
    """Logs an unreachable collector once per interval, instead of once per batch."""

    _last_logged_at = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("opentelemetry"):
            return True
        if record.created - self._last_logged_at < _EXPORT_LOG_INTERVAL_SECONDS:
            return False
        self._last_logged_at = record.created
        return True


def configure_logging(service: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter(service))
    handler.addFilter(_ExportLogRateLimiter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    # A supervised service shares the terminal with the CLI's output.
    default_level = logging.WARNING if control_socket.is_supervised() else logging.INFO
    level_name = os.environ.get("COTERIE_LOG_LEVEL", "").upper()
    logging.getLogger("coterie").setLevel(
        logging.getLevelNamesMapping().get(level_name, default_level)
    )
