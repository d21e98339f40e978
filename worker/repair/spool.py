"""Decisions and feedback from the topics, joined by impression on disk, so memory stays flat."""

import marshal
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple, Self

from pydantic import ValidationError

from schemas.campaign import Campaign, Offsets, offset_in
from schemas.errors import UnavailableError
from schemas.events import NO_ELIGIBLE_ARM, Decision
from schemas.parsing import BadRecordError, Parser
from worker.decisions import as_stored
from worker.kafka.admin import Topic
from worker.kafka.reader import read_range
from worker.kafka.topics import Layout
from worker.kafka.types import Record
from worker.parsing import signal_of
from worker.servers import Servers
from worker.store.packing import Signal, Stored, digest_of

OnProgress = Callable[[int, int], None]
"""Called with the records read and the records to read."""

_Row = tuple[str, bytes, int, bytes]


class Published(NamedTuple):
    """A decision as the topic has it."""

    stored: Stored
    impression_id: str
    arm: str | None
    segment: str | None
    partition: int
    offset: int


class Story(NamedTuple):
    """All that the topics say about one impression id, in the order in which it reached them."""

    digest: bytes
    decisions: list[Published]
    signals: list[Signal]


class Spool:
    def __init__(self, servers: Servers, layout: Layout, campaigns: Iterable[Campaign]) -> None:
        self._servers = servers
        self._layout = layout
        self._parser = Parser(servers.settings)
        self._campaigns = {campaign.name: campaign for campaign in campaigns}
        self._read_to: Offsets = {}
        # An empty name is a temporary file that nothing else can open and no crash leaves behind.
        self._db = sqlite3.connect("")
        self._db.executescript(
            """
            PRAGMA journal_mode = OFF;
            PRAGMA cache_size = -65536;
            CREATE TABLE events (campaign TEXT, digest BLOB, appended INTEGER, event BLOB);
            CREATE TABLE kept (deadline INTEGER, digest BLOB, stored BLOB);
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
            for record in read_range(
                self._servers.settings, topic, starts[topic.id], ends[topic.id]
            ):
                if row := topics[topic](record):
                    yield row
                done += 1
                if on_progress and done % 5000 == 0:
                    on_progress(done, total)

        for topic in topics:
            self._db.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", rows(topic))
            self._read_to[topic.id] = list(map(max, starts[topic.id], ends[topic.id]))

    def _decision(self, record: Record) -> _Row | None:
        with suppress(ValidationError):
            decision = Decision.model_validate_json(record.value or b"")
            campaign = self._campaigns.get(decision.campaign)
            was_stored = decision.reason in (None, NO_ELIGIBLE_ARM)
            if campaign and campaign.generation == decision.generation and was_stored:
                names = (decision.impression_id, decision.arm, decision.segment)
                event = (tuple(as_stored(decision)), *names, record.partition, record.offset)
                digest = digest_of(decision.impression_id)
                return campaign.name, digest, record.appended, marshal.dumps(event)
        return None

    def _feedback(self, record: Record) -> _Row | None:
        with suppress(BadRecordError):
            name, signal = signal_of(self._parser, record)
            if campaign := self._campaigns.get(name):
                first = offset_in(campaign.starts or {}, self._layout.feedback.id, record.partition)
                if record.offset >= first:
                    return (
                        campaign.name,
                        signal.digest,
                        record.appended,
                        marshal.dumps(tuple(signal)),
                    )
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
                    story.decisions.append(Published(Stored(*event[0]), *event[1:]))
                else:
                    story.signals.append(Signal(*event))
            yield story

    def keep(self, digest: bytes, stored: Stored) -> None:
        row = (stored.feedback_until, digest, marshal.dumps(tuple(stored)))
        self._db.execute("INSERT INTO kept VALUES (?, ?, ?)", row)

    def take_kept(self) -> Iterator[tuple[bytes, Stored]]:
        """What was passed to `keep`, in the order in which it can be forgotten."""
        for digest, stored in self._db.execute("SELECT digest, stored FROM kept ORDER BY deadline"):
            yield digest, Stored(*marshal.loads(stored))
        self._db.execute("DELETE FROM kept")
