"""The process in which a worker's learner runs."""

import gc
import logging
import multiprocessing
import os
import signal
import threading
import time
from contextlib import suppress

from schemas.settings import Settings
from worker.learner.learner import Learner
from worker.store.connection import Connection
from worker.store.presence import Presence, learner_of
from worker.telemetry.logs import set_up_logs

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_STARTS = 2
_NICENESS = 5


class LearnerProcess:
    def __init__(self, settings: Settings, worker_id: str, presence: Presence) -> None:
        self._settings, self._worker_id, self._presence = settings, worker_id, presence
        # A search for garbage writes to every object, so a fork would soon copy the imports' pages.
        gc.freeze()
        self._start()

    def _start(self) -> None:
        # A fork starts at once and shares the imports' memory, but is unsafe beside other threads.
        context = multiprocessing.get_context("spawn" if threading.active_count() > 1 else None)
        self._process = context.Process(
            target=_learn, args=(self._settings, self._worker_id), name="learner", daemon=True
        )
        self._process.start()
        self._started_at = time.monotonic()

    def keep_running(self) -> None:
        """If it has died, the other learners take its campaigns until a new one has started."""
        if self._process.is_alive():
            return
        self._presence.leave(learner_of(self._worker_id))
        if time.monotonic() > self._started_at + _SECONDS_BETWEEN_STARTS:
            log.error("The learner ended with status %s, so another starts", self._process.exitcode)
            self._start()

    def close(self) -> None:
        """Each fold and each plan takes effect whole, so it may be killed at any moment."""
        self._process.kill()
        self._process.join()


def _learn(settings: Settings, worker_id: str) -> None:
    # Ctrl-C and a service manager signal the whole group. The worker ends this process itself.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    set_up_logs(settings)
    # Where the cores are full, decisions come first. Windows has no such call.
    with suppress(AttributeError):
        os.nice(_NICENESS)
    learner, worker = Learner(Connection(settings), worker_id), multiprocessing.parent_process()
    assert worker

    def stop_with_the_worker() -> None:
        worker.join()
        learner.stop.set()

    threading.Thread(target=stop_with_the_worker, daemon=True).start()
    learner.run()
