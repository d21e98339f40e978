"""Passing a worker's reason for waiting on to `stats` and the dashboard, through Redis."""

import threading
from contextlib import closing, suppress

from schemas.errors import UnavailableError, UserError
from schemas.settings import Settings
from worker.store.connection import Connection
from worker.store.presence import WaitingWorkers
from worker.telemetry.logs import Trouble

_ROUND_SECONDS = 1.0


class Announcer:
    """It has a thread of its own, since the others may be stuck on the server that is down."""

    def __init__(self, settings: Settings, worker_id: str, trouble: Trouble) -> None:
        self._redis, self._id, self._trouble = Connection(settings), worker_id, trouble
        self._is_announced = False
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="announcer", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(_ROUND_SECONDS)

    def _run(self) -> None:
        with closing(self._redis):
            while not self._closed.wait(_ROUND_SECONDS):
                self._announce(self._trouble.reason)
            self._announce(None)

    def _announce(self, reason: str | None) -> None:
        # If Redis cannot be written to, the reader finds that out by itself.
        with suppress(UnavailableError, UserError):
            if reason:
                WaitingWorkers(self._redis).add(self._id, reason)
            elif self._is_announced:
                WaitingWorkers(self._redis).remove(self._id)
            self._is_announced = bool(reason)
