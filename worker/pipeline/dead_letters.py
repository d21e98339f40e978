"""Listing dead letters, and sending them back once their cause is fixed."""

from collections.abc import Container, Iterator
from contextlib import closing
from typing import NamedTuple

from pydantic import ValidationError

from schemas.events import DeadLetter
from schemas.parsing import BadRecordError, Parser, json_start
from worker.kafka.admin import Admin
from worker.kafka.python_client import PythonPublisher
from worker.kafka.reader import read_range
from worker.kafka.topics import find_layout

_FLUSH_EVERY = 1000


class Retried(NamedTuple):
    sent_back: int
    still_bad: int


class DeadLetters:
    """The letters that have not been sent back, up to the topic's end when this was made."""

    def __init__(self, admin: Admin) -> None:
        self._admin = admin
        self._layout = find_layout(admin)
        self._topic = topic = self._layout.dead_letters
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

    def retry(self, campaigns: Container[str]) -> Retried:
        """Letters that would only fail again go to the end of the dead-letter topic instead."""
        settings = self._admin.settings
        parser = Parser(settings)
        sent_back = still_bad = 0
        with closing(PythonPublisher(settings)) as publisher:
            for letter in self:
                if self._campaign_of(letter, parser) in campaigns:
                    publisher.send(letter.source.topic, [(letter.key, _stamped(letter), None)])
                    sent_back += 1
                else:
                    again = letter.model_dump_json().encode()
                    publisher.send(self._topic.name, [(None, again, None)])
                    still_bad += 1
                if (sent_back + still_bad) % _FLUSH_EVERY == 0:
                    publisher.flush()
            publisher.flush()
        self._admin.set_offsets(self._topic, self._ends, group=self._group)
        return Retried(sent_back, still_bad)

    def _campaign_of(self, letter: DeadLetter, parser: Parser) -> str | None:
        topic = letter.source.topic
        try:
            if topic == self._layout.impressions.name and not letter.truncated:
                event = parser.impression(letter.value)
                answerable = (event["reply_partition"] or 0) < self._layout.decisions.partitions
                return event["campaign"] if answerable else None
            if topic == self._layout.feedback.name and not letter.truncated:
                return parser.feedback(letter.value, letter.appended_at_ms).campaign
        except BadRecordError:
            pass
        return None


def _stamped(letter: DeadLetter) -> bytes:
    """The JSON object with one more field in front. The stamp of an earlier retry overrides it."""
    stamp = b'{"adbandit_first_appended_ms":%d,' % max(letter.appended_at_ms, 1)
    value = letter.value or b""
    start = json_start(value)
    return value[:start] + value[start:].replace(b"{", stamp, 1)
