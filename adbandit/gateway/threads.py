"""The threads that talk to Kafka, whose clients would block the event loop."""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

from worker.telemetry.logs import Trouble

_CLOSE_SECONDS = 1.5

T = TypeVar("T")


class Threads:
    def __init__(self) -> None:
        self.stop = threading.Event()
        self.trouble = Trouble()
        """Outages, which the threads wait out."""
        self.failure: Exception | None = None
        """What ended a thread, and so must end the gateway."""
        self._started: list[threading.Thread] = []

    def start(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            except Exception as error:
                self.failure = self.failure or error

        self._started.append(threading.Thread(target=run, daemon=True))
        self._started[-1].start()

    def close(self) -> None:
        """A thread that is waiting for Kafka is left behind, and ends with the process."""
        self.stop.set()
        for thread in self._started:
            thread.join(_CLOSE_SECONDS)


def drain(queue: SimpleQueue[T], seconds: float = 0) -> list[T]:
    """All that is in the queue, after waiting up to so long for there to be something."""
    with suppress(Empty):
        return [queue.get(timeout=seconds), *(queue.get() for _ in range(queue.qsize()))]
    return []
