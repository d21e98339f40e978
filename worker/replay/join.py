"""Decisions and feedback from the topics, joined by impression on disk, so memory stays flat."""

import marshal
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, Self

from pydantic import ValidationError

from schemas import events
from schemas.campaign import Campaign, Offsets
from schemas.errors import UnavailableError
from schemas.parsing import BadRecordError, Parser
from schemas.settings import Settings
from worker.core.model import Decision, Feedback, Show, digest_of
from worker.core.records import read_show
from worker.kafka.admin import Topic
from worker.kafka.reader import read_range
from worker.kafka.topics import Layout
from worker.kafka.types import Record

OnProgress = Callable[[int, int], None]
"""Called with the records read and the records to read."""

_RECORDS_PER_REPORT = 5000

_Row = tuple[str, bytes, int, bytes]


class Published(NamedTuple):
    """A decision as the topic has it, with names for its arm and segment, and its place there."""

    decision: Decision
    impression_id: str
    arm: str | None
    segment: str | None
    partition: int
    offset: int


class Story(NamedTuple):
    """All that the topics say about one impression id, in the order in which it reached them."""

    digest: bytes
    decisions: list[Published]
    feedback: list[Feedback]


class Join:
    def __init__(self, settings: Settings, layout: Layout, campaigns: Iterable[Campaign]) -> None:
        self._settings = settings
        self._layout = layout
        self._parser = Parser(settings)
        self._campaigns = {campaign.name: campaign for campaign in campaigns}
        self._read_to: Offsets = {}
        # An empty name is a temporary file that nothing else can open and no crash leaves behind.
        self._db = sqlite3.connect("")
        self._db.executescript(
            """
            PRAGMA journal_mode = OFF;
            PRAGMA cache_size = -65536;
            CREATE TABLE events (campaign TEXT, digest BLOB, appended INTEGER, event BLOB);
            CREATE TABLE kept (deadline INTEGER, digest BLOB, decision BLOB);
            """
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._db.close()
        if isinstance(error, sqlite3.OperationalError):
            raise UnavailableError(f"a replay needs room in the folder TMPDIR: {error}") from None

    def read(self, starts: Offsets, ends: Offsets, on_progress: OnProgress | None = None) -> None:
        """Add the records between these offsets. A later call goes on from where this one ends."""
        starts = starts | self._read_to
        topics = {self._layout.decisions: self._decision, self._layout.feedback: self._feedback}
        total = sum(
            max(b - a, 0) for t in topics for a, b in zip(starts[t.id], ends[t.id], strict=True)
        )
        done = 0

        def rows(topic: Topic) -> Iterator[_Row]:
            nonlocal done
            for record in read_range(self._settings, topic, starts[topic.id], ends[topic.id]):
                if row := topics[topic](record):
                    yield row
                done += 1
                if on_progress and done % _RECORDS_PER_REPORT == 0:
                    on_progress(done, total)

        for topic in topics:
            self._db.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", rows(topic))
            self._read_to[topic.id] = list(map(max, starts[topic.id], ends[topic.id]))

    def _decision(self, record: Record) -> _Row | None:
        with suppress(ValidationError):
            read = events.Decision.model_validate_json(record.value or b"")
            campaign = self._campaigns.get(read.campaign)
            was_stored = read.reason in (None, events.NO_ELIGIBLE_ARM)
            if campaign and campaign.generation == read.generation and was_stored:
                decision = tuple(read_show(read)), read.source.partition, read.source.offset
                names = read.impression_id, read.arm, read.segment
                event = marshal.dumps((decision, *names, record.partition, record.offset))
                return campaign.name, digest_of(read.impression_id), record.appended, event
        return None

    def _feedback(self, record: Record) -> _Row | None:
        with suppress(BadRecordError):
            read = self._parser.feedback(record.value, record.appended)
            campaign, place = self._campaigns.get(read.campaign), (record.partition, record.offset)
            if campaign and not campaign.began_after(self._layout.feedback.id, *place):
                feedback = Feedback.of(read, *place, record.appended)
                event = marshal.dumps(tuple(feedback))
                return campaign.name, feedback.digest, record.appended, event
        return None

    def stories(self, name: str) -> Iterator[Story]:
        self._db.execute(
            "CREATE INDEX IF NOT EXISTS by_story ON events (campaign, digest, appended)"
        )
        rows = self._db.execute(
            "SELECT digest, event FROM events WHERE campaign = ? ORDER BY digest, appended, rowid",
            [name],
        )
        for digest, group in groupby(rows, itemgetter(0)):
            story = Story(digest, [], [])
            for _, packed in group:
                event = marshal.loads(packed)
                if isinstance(event[0], tuple):
                    story.decisions.append(Published(_as_decision(*event[0]), *event[1:]))
                else:
                    story.feedback.append(Feedback(*event))
            yield story

    def keep(self, digest: bytes, decision: Decision) -> None:
        packed = marshal.dumps((tuple(decision.show), *decision[1:]))
        row = decision.show.feedback_until, digest, packed
        self._db.execute("INSERT INTO kept VALUES (?, ?, ?)", row)

    def take_kept(self) -> Iterator[tuple[bytes, Decision]]:
        """What was passed to `keep`, in the order in which it can be forgotten."""
        for digest, packed in self._db.execute(
            "SELECT digest, decision FROM kept ORDER BY deadline"
        ):
            yield digest, _as_decision(*marshal.loads(packed))
        self._db.execute("DELETE FROM kept")


def _as_decision(show: tuple[Any, ...], *rest: Any) -> Decision:
    return Decision(Show._make(show), *rest)
