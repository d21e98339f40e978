"""Whether the workers refused a feedback record that a replay cannot decode, or would refuse."""

import time
from contextlib import closing, suppress

from pydantic import ValidationError

from schemas.events import DeadLetter
from schemas.settings import Settings
from worker.kafka.admin import Admin
from worker.kafka.reader import read_range
from worker.kafka.topics import find_layout
from worker.kafka.types import Record

_FRESH_SECONDS = 1


class Refusals:
    """It reads the dead letters only when it is first asked, which most replays never do."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._origins: set[tuple[int, int]] = set()
        self._committed: dict[int, int] = {}
        self._letters_read_to: list[int] = []
        self._letters_kept_from = 0.0
        self._fresh_until = 0.0

    def was_refused(self, record: Record) -> bool | None:
        """None if no worker is known to have read it yet."""
        if self._is_unread(record) and time.monotonic() >= self._fresh_until:
            self._refresh()
        # Once its letter may have expired, nobody can tell, and most such records were refused.
        if record[1:3] in self._origins or record.appended < self._letters_kept_from:
            return True
        return None if self._is_unread(record) else False

    def _is_unread(self, record: Record) -> bool:
        return record.offset >= self._committed.get(record.partition, 0)

    def _refresh(self) -> None:
        with closing(Admin(self._settings)) as admin:
            layout = find_layout(admin)
            feedback, letters = layout.feedback, layout.dead_letters
            # A letter is written before its record is committed, so the commits are read first.
            self._committed = dict(enumerate(admin.committed(feedback)[feedback.id]))
            beginnings = admin.beginnings(letters)[letters.id]
            ends = admin.ends(letters)[letters.id]
            if any(beginnings):
                retention = int(admin.configs(letters.name).get("retention.ms", -1))
                self._letters_kept_from = time.time() * 1000 - retention if retention >= 0 else 0
        starts = self._letters_read_to if len(self._letters_read_to) == len(ends) else beginnings
        for record in read_range(self._settings, letters, starts, ends):
            with suppress(ValidationError):
                source = DeadLetter.model_validate_json(record.value or b"").source
                if source.topic == feedback.name:
                    self._origins.add((source.partition, source.offset))
        self._letters_read_to, self._fresh_until = ends, time.monotonic() + _FRESH_SECONDS
