"""What only Kafka knows. One that is down takes seconds to say so, and the page must not wait."""

import threading
import time
from collections.abc import Collection
from contextlib import closing
from typing import Any

from adbandit.report.pipeline import (
    KAFKA_UNKNOWN,
    consumer_lag,
    lost_campaigns,
    recent_dead_letters,
    strangers,
)
from schemas.settings import Settings
from worker.control.campaigns import Campaigns
from worker.kafka.admin import Admin
from worker.store.connection import Connection

_ROUND_SECONDS = 2
_DEAD_LETTERS_SECONDS = 10
_PATIENCE_SECONDS = 2
_OUTDATED_SECONDS = 10


class KafkaWatch:
    def __init__(self, redis: Connection, settings: Settings) -> None:
        self._redis, self._admin = redis, Admin(settings)
        self._reading, self._read_at = KAFKA_UNKNOWN, time.monotonic()
        self._names: set[str] | None = None
        self._woken, self._closed, self._next_read = (threading.Event() for _ in range(3))
        self._thread = threading.Thread(target=self._run, name="kafka-watch", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._woken.set()
        self._thread.join(_PATIENCE_SECONDS)

    def reading(self, names: Collection[str]) -> dict[str, Any]:
        """`names` are the campaigns that Redis has now."""
        # Only Kafka can tell a campaign that was deleted from one that Redis has lost.
        needs_news = self._names is None or self._names.difference(names)
        if needs_news and not self._reading["kafka_error"]:
            read = self._next_read
            self._woken.set()
            read.wait(_PATIENCE_SECONDS)
        self._names = set(names)
        reading, age = self._reading, time.monotonic() - self._read_at
        if age > _OUTDATED_SECONDS and not reading["kafka_error"]:
            reading = KAFKA_UNKNOWN | {"kafka_error": "Kafka is unavailable: it does not answer"}
        lost = [name for name in reading["lost_campaigns"] if name not in self._names]
        return reading | {"lost_campaigns": lost}

    def _run(self) -> None:
        campaigns, letters, letters_due_at = Campaigns(self._redis, self._admin), {}, 0.0
        with closing(self._admin):
            while not self._closed.is_set():
                self._woken.clear()
                read, self._next_read = self._next_read, threading.Event()
                reading = KAFKA_UNKNOWN | consumer_lag(self._admin)
                if not reading["kafka_error"]:
                    if time.monotonic() >= letters_due_at:
                        letters = recent_dead_letters(self._admin)
                        letters_due_at = time.monotonic() + _DEAD_LETTERS_SECONDS
                    reading |= letters | lost_campaigns(self._redis, campaigns)
                    reading |= strangers(self._redis, self._admin)
                self._reading, self._read_at = reading, time.monotonic()
                read.set()
                self._woken.wait(_ROUND_SECONDS)
