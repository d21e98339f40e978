"""Reading the dead letters that have not been sent back."""

from collections.abc import Iterator

from pydantic import ValidationError

from schemas.events import DeadLetter
from worker.kafka.admin import Admin
from worker.kafka.reader import read_range
from worker.kafka.topics import find_layout


class DeadLetters:
    """The letters that have not been sent back, up to the topic's end when this was made."""

    def __init__(self, admin: Admin) -> None:
        self._admin = admin
        self.layout = find_layout(admin)
        self._topic = topic = self.layout.dead_letters
        self._group = f"{admin.settings.group}.retry"
        retried = admin.committed(topic, group=self._group)[topic.id]
        self._starts = list(map(max, retried, admin.beginnings(topic)[topic.id]))
        self._ends = admin.ends(topic)[topic.id]

    def __iter__(self) -> Iterator[DeadLetter]:
        # A worker that reads a batch again writes its dead letters again, so repeats are left out.
        seen: set[int] = set()
        for record in read_range(self._admin.settings, self._topic, self._starts, self._ends):
            try:
                letter = DeadLetter.model_validate_json(record.value or b"")
            except ValidationError:
                continue
            source = letter.source
            identity = hash((source.topic, source.partition, source.offset, letter.appended_at_ms))
            if identity not in seen:
                seen.add(identity)
                yield letter

    def keep_newest(self, since_ms: int, most: int) -> bool:
        """Leave out older letters. True if there were more than `most` in a partition."""
        since = self._admin.offsets_at(self._topic, since_ms)
        wanted = list(map(max, self._starts, since))
        self._starts = [max(a, end - most) for a, end in zip(wanted, self._ends, strict=True)]
        return self._starts != wanted

    def mark_retried(self) -> None:
        self._admin.set_offsets(self._topic, self._ends, group=self._group)
