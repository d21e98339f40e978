"""Holding a partition back at a record whose schema the registry has yet to give."""

import threading
import time
from collections.abc import Mapping

from schemas.errors import UnavailableError
from schemas.registry.cache import SchemaCache
from schemas.registry.wire import FRAME_BYTES
from worker.kafka.types import Partition, Record, first_offsets

# A registry that is well answers in this time, and then no partition has to be read again.
_PATIENCE_SECONDS = 0.1
_RETRY_SECONDS = 1.0

_Question = tuple[str, list[bytes]]
"""A topic, and the frames to ask about."""


class SchemaGate:
    """The registry is asked in another thread, so a hung one never stops the other partitions.

    A partition's later records wait too, whatever their schema. A campaign remembers only the last
    offset that it has counted, so it would pass over a record that came out of turn.
    """

    def __init__(self, schemas: Mapping[str, SchemaCache]) -> None:
        """It takes each topic's schemas by the topic's name."""
        self.waiting: dict[Partition, bytes] = {}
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
        questions = [
            (topic, frames)
            for topic, schemas in self._schemas.items()
            if (frames := schemas.unanswered([r.value for r in records if r.topic == topic]))
        ]
        if not questions:
            return records, []
        if not self.waiting and self._ask(questions):
            self._asking.join(_PATIENCE_SECONDS)
        # One that has only now fallen due is not held against this batch, or it might never pass.
        unanswered = {
            (topic, frame)
            for topic, frames in questions
            for frame in filter(self._schemas[topic].should_ask, frames)
        }
        blocked = [r for r in records if r.value and (r.topic, r.value[:FRAME_BYTES]) in unanswered]
        firsts = first_offsets(blocked)
        ready: list[Record] = []
        later: list[Record] = []
        for record in records:
            first = firsts.get(partition := (record.topic, record.partition), record.offset + 1)
            (ready if record.offset < first else later).append(record)
            if record.offset == first and record.value:
                self.waiting[partition] = record.value[:FRAME_BYTES]
        return ready, later

    def release(self) -> bool:
        """Let go of the partitions whose answer has come, and ask again for the rest."""
        before = len(self.waiting)
        self.waiting = {
            (topic, partition): frame
            for (topic, partition), frame in self.waiting.items()
            if self._schemas[topic].should_ask(frame)
        }
        if self.waiting:
            # Each is asked by itself, so that one forbidden schema does not keep the others out.
            wanted = {(topic, frame) for (topic, _), frame in self.waiting.items()}
            self._ask([(topic, [frame]) for topic, frame in wanted])
        return len(self.waiting) < before

    def _ask(self, questions: list[_Question]) -> bool:
        if self._asking.is_alive() or time.monotonic() < self._retry_at:
            return False
        self._asking = threading.Thread(target=self._learn, args=[questions], daemon=True)
        self._asking.start()
        return True

    def _learn(self, questions: list[_Question]) -> None:
        error = None
        for topic, frames in questions:
            try:
                self._schemas[topic].learn(frames)
            except Exception as met:
                self._error = error = met
                self._retry_at = time.monotonic() + _RETRY_SECONDS
        self._error = error
