"""Logs: plain lines on a terminal, JSON elsewhere, and each trouble said once."""

import json
import logging
import sys
import time

from schemas.printing import printable
from schemas.settings import Settings
from schemas.times import rfc3339
from worker.telemetry import metrics

log = logging.getLogger("worker")


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        clock = time.strftime("%H:%M:%S", time.localtime(record.created))
        return f"{clock} {record.levelname:<7} {printable(record.message)}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": rfc3339(int(record.created * 1000)),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def _without_clients_tracebacks(record: logging.LogRecord) -> bool:
    """kafka-python logs some whenever it is closed while connecting. They look like our crash."""
    if record.name.startswith("kafka.") and record.exc_info:
        record.msg, record.args = f"{record.getMessage()}: {record.exc_info[1]!r}", None
        record.exc_info = record.exc_text = None
    return True


def set_up_logs(settings: Settings) -> None:
    as_text = settings.log_format == "text" or (
        settings.log_format == "auto" and sys.stderr.isatty()
    )
    handler = logging.StreamHandler()
    handler.setFormatter(_TextFormatter() if as_text else _JsonFormatter())
    handler.addFilter(_without_clients_tracebacks)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    log.setLevel(settings.log_level.upper())
    # The clients log every retry, and at debug level their options with the password.
    quiet = logging.WARNING if settings.log_level == "debug" else logging.CRITICAL + 1
    logging.getLogger("kafka").setLevel(quiet)


class Trouble:
    """Says why the worker is waiting when that starts, and says when it has ended."""

    def __init__(self) -> None:
        self._reasons: dict[object, str] = {}
        self._said: set[str] = set()

    @property
    def reason(self) -> str | None:
        return next(iter(self._reasons.copy().values()), None)

    def report(self, reporter: object, reason: Exception) -> None:
        self._reasons[reporter] = str(reason)
        # One outage brings many low-level errors. They differ only after the first colon.
        kind = str(reason).partition(": ")[0]
        if kind not in self._said:
            self._said.add(kind)
            log.warning("Waiting: %s", reason)
        metrics.WAITING.set(1)

    def clear(self, reporter: object) -> None:
        if self._reasons.pop(reporter, None) and not self._reasons:
            self._said.clear()
            log.info("Going on")
            metrics.WAITING.set(0)
