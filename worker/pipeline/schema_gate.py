"""Holding a partition back at a record whose schema the registry has yet to give."""

import threading
import time

from schemas.errors import UnavailableError
from schemas.registry.cache import SchemaCache
from schemas.registry.wire import FRAME_BYTES
from worker.kafka.types import Record, first_offsets

# A registry that is well answers in this time, and then no partition has to be read again.
_PATIENCE_SECONDS = 0.1
_RETRY_SECONDS = 1.0

Place = tuple[str, int]


class SchemaGate:
    """The registry is asked in another thread, so a hung one never stops the other partitions.

    A partition's later records wait too, whatever their schema. A campaign remembers only the last
    offset that it has counted, so it would pass over a record that came out of turn.
    """

    def __init__(self, schemas: SchemaCache) -> None:
        self.waiting: dict[Place, bytes] = {}
        """The partitions that are held back, each with the frame that it waits for."""
        self._schemas = schemas
        self._asking = threading.Thread()
        self._error: Exception | None = None
        self._retry_at = 0.0

    @property
    def trouble(self) -> UnavailableError | None:
        """Also raises, in the caller's thread, any other error that asking has met."""
        error = self._error
        if error is None or isinstance(error, UnavailableError):
            return error if self.waiting else None
        raise error

    def sort(self, records: list[Record]) -> tuple[list[Record], list[Record]]:
        """Those that can be parsed now, and those that must be read again later."""
        if not (frames := self._schemas.unanswered([record.value for record in records])):
            return records, []
        if not self.waiting and self._ask([frames]):
            self._asking.join(_PATIENCE_SECONDS)
        # One that has only now fallen due is not held against this batch, or it might never pass.
        unanswered = set(filter(self._schemas.should_ask, frames))
        blocked = [r for r in records if r.value and r.value[:FRAME_BYTES] in unanswered]
        firsts = first_offsets(blocked)
        ready: list[Record] = []
        later: list[Record] = []
        for record in records:
            first = firsts.get(place := (record.topic, record.partition), record.offset + 1)
            (ready if record.offset < first else later).append(record)
            if record.offset == first and record.value:
                self.waiting[place] = record.value[:FRAME_BYTES]
        return ready, later

    def release(self) -> bool:
        """Let go of the partitions whose answer has come, and ask again for the rest."""
        before = len(self.waiting)
        self.waiting = {p: f for p, f in self.waiting.items() if self._schemas.should_ask(f)}
        if self.waiting:
            # Each is asked by itself, so that one forbidden schema does not keep the others out.
            self._ask([[frame] for frame in set(self.waiting.values())])
        return len(self.waiting) < before

    def _ask(self, rounds: list[list[bytes]]) -> bool:
        if self._asking.is_alive() or time.monotonic() < self._retry_at:
            return False
        self._asking = threading.Thread(target=self._learn, args=[rounds], daemon=True)
        self._asking.start()
        return True

    def _learn(self, rounds: list[list[bytes]]) -> None:
        error = None
        for frames in rounds:
            try:
                self._schemas.learn(frames)
            except Exception as met:
                self._error = error = met
                self._retry_at = time.monotonic() + _RETRY_SECONDS
        self._error = error
