"""Decisions and feedback from the topics, joined by impression on disk, so memory stays flat."""

import marshal
import sqlite3
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import groupby, starmap
from operator import itemgetter
from typing import Any, NamedTuple, Self

from msgspec.structs import astuple

from schemas.campaign import Campaign, Offsets
from schemas.errors import UnavailableError, UserError
from schemas.limits import CLOCK_SKEW_MS
from worker.core.context import Value
from worker.core.model import Decision, Feedback, Order, Reaction, Show
from worker.kafka.admin import Admin, Topic
from worker.kafka.reader import read_range
from worker.kafka.topics import Layout
from worker.replay.rows import Row, RowReader

OnProgress = Callable[[int, int], None]
"""Called with the records read and the records to read."""

RECORDS_PER_REPORT = 5000
# A worker joins beside its other work, and SQLite takes as much again while it sorts.
_CACHE_MB = 16


def temporary_database(cache_mb: int) -> sqlite3.Connection:
    # An empty name is a temporary file that nothing else can open and no crash leaves behind.
    database = sqlite3.connect("")
    database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{1024 * cache_mb};")
    return database


class Published(NamedTuple):
    """A decision as the topic has it, with names for its arms and values, and where it is there."""

    decision: Decision
    impression_id: str
    arms: list[tuple[str | None, str | None]]
    """Each show's arm and rival."""
    values: list[Value]
    partition: int
    offset: int
    eligible: str | None = None
    eligible_key: str | None = None


class Story(NamedTuple):
    """All that the topics say about one impression id, in the order in which it reached them."""

    digest: bytes
    decisions: list[Published]
    feedback: list[Feedback]


class Join:
    """With `only`, it keeps just the stories of those digests."""

    def __init__(
        self,
        admin: Admin,
        layout: Layout,
        campaigns: Iterable[Campaign],
        only: Container[bytes] | None = None,
    ) -> None:
        self.read_to: Offsets = {}
        self.mark = 0
        """It grows with each event, and so tells those that were read later."""
        self.admin = admin
        self.layout = layout
        self._reader = RowReader(admin.settings, layout.feedback, campaigns)
        self._only = only
        self._read_from: Offsets = {}
        self._last_marks: dict[str, int] = {}
        self._db = temporary_database(_CACHE_MB)
        self._db.executescript(
            """
            CREATE TABLE events (
                campaign TEXT, digest BLOB, appended INTEGER, feedback_origin INTEGER, event BLOB
            );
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
        self._read_from = self._read_from or starts
        starts, layout, reader = starts | self.read_to, self.layout, self._reader
        topics = {layout.decisions: reader.decision, layout.feedback: reader.feedback}
        total = sum(
            max(b - a, 0) for t in topics for a, b in zip(starts[t.id], ends[t.id], strict=True)
        )
        done = 0

        def rows(topic: Topic) -> Iterator[Row]:
            nonlocal done
            for record in read_range(self.admin.settings, topic, starts[topic.id], ends[topic.id]):
                row = topics[topic](record)
                if row and (self._only is None or row.digest in self._only):
                    yield row
                done += 1
                if on_progress and done % RECORDS_PER_REPORT == 0:
                    on_progress(done, total)

        for topic in topics:
            self._db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", rows(topic))
        self._db.execute(
            "CREATE INDEX IF NOT EXISTS by_story ON events (campaign, digest, appended)"
        )
        self._allow_for_dead_letters()
        self.read_to = {t.id: list(map(max, starts[t.id], ends[t.id])) for t in topics}
        self._last_marks |= self._db.execute(
            "SELECT campaign, max(rowid) FROM events NOT INDEXED WHERE rowid > ? GROUP BY campaign",
            [self.mark],
        )
        self.mark = max(self._last_marks.values(), default=0)

    def _allow_for_dead_letters(self) -> None:
        """Today's settings may accept what a worker refused. Only its retried copy counts."""
        [oldest] = self._db.execute(
            "SELECT min(appended) FROM events NOT INDEXED WHERE rowid > ? AND feedback_origin >= 0",
            [self.mark],
        ).fetchone()
        if oldest is None:
            return
        admin, topic = self.admin, self.layout.dead_letters
        starts = admin.offsets_at(topic, max(oldest - CLOCK_SKEW_MS, 0))
        letters = read_range(admin.settings, topic, starts, admin.ends(topic)[topic.id])
        for row in filter(None, map(self._reader.dead_letter, letters)):
            change = "UPDATE events SET event = :event" if row.event else "DELETE FROM events"
            self._db.execute(
                f"{change} WHERE campaign = :campaign AND digest = :digest AND rowid > :mark "
                "AND appended = :appended AND feedback_origin = :feedback_origin",
                row._asdict() | {"mark": self.mark},
            )

    def require_read_from(self, needed: Offsets) -> None:
        for topic_id, offsets in needed.items():
            if any(map(int.__lt__, offsets, self._read_from[topic_id])):
                raise UnavailableError("Redis went back to an older state during the repair")

    @property
    def undecoded(self) -> UserError | None:
        """Set if feedback that the workers could read is missing here, for lack of its schema."""
        return self._reader.undecoded

    def has_news(self, name: str, mark: int) -> bool:
        return self._last_marks.get(name, 0) > mark

    def stories(self, name: str) -> Iterator[Story]:
        return map(itemgetter(1), self.changed_stories(name, 0))

    def changed_stories(self, name: str, mark: int) -> Iterator[tuple[Story, Story]]:
        """Each story that has grown since the mark: as it was then, and as it is now."""
        grown = (
            "AND digest IN "
            "(SELECT digest FROM events NOT INDEXED WHERE rowid > :mark AND campaign = :name)"
        )
        rows = self._db.execute(
            "SELECT digest, rowid, feedback_origin, event FROM events WHERE campaign = :name "
            f"{grown if mark else ''} ORDER BY digest, appended, rowid",
            {"name": name, "mark": mark},
        )
        for digest, group in groupby(rows, itemgetter(0)):
            earlier, story = Story(digest, [], []), Story(digest, [], [])
            for _, row_mark, feedback_origin, packed in group:
                event = marshal.loads(packed)
                for each in (earlier, story) if row_mark <= mark else (story,):
                    if feedback_origin is None:
                        each.decisions.append(Published(_as_decision(*event[0]), *event[1:]))
                    else:
                        each.feedback.append(Feedback(*event))
            yield earlier, story

    def keep(self, digest: bytes, decision: Decision) -> None:
        feedback = [[*map(tuple, each)] for each in (decision.reactions, decision.orders)]
        shows = [*map(astuple, decision.shows)]
        packed = marshal.dumps((decision.partition, decision.offset, shows, *feedback))
        row = decision.show.feedback_until, digest, packed
        self._db.execute("INSERT INTO kept VALUES (?, ?, ?)", row)

    def take_kept(self) -> Iterator[tuple[bytes, Decision]]:
        """What was passed to `keep`, in the order in which it can be forgotten."""
        for digest, packed in self._db.execute(
            "SELECT digest, decision FROM kept ORDER BY deadline"
        ):
            yield digest, _as_decision(*marshal.loads(packed))
        self._db.execute("DELETE FROM kept")


_Tuples = Iterable[tuple[Any, ...]]


def _as_decision(
    partition: int, offset: int, shows: _Tuples, reactions: _Tuples = (), orders: _Tuples = ()
) -> Decision:
    feedback = tuple(map(Reaction._make, reactions)), tuple(map(Order._make, orders))
    return Decision(tuple(starmap(Show, shows)), partition, offset, *feedback)
