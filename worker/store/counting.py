"""Applying the counting rules to campaigns in Redis: read, work out the update, compare and set.

Nearly every impression is new, so the read is guessed and not made. If the guess is wrong, or
another worker was first, the script writes nothing and returns what it found, and the rules run
again on that.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, ClassVar, Literal, TypeVar

from msgpack import Packer

from schemas.campaign import Campaign
from schemas.errors import UnavailableError
from worker.core.rules import Memory, Update
from worker.core.table import DIMENSIONS
from worker.store import layout
from worker.store.connection import Call, Connection, pairs
from worker.store.definitions import version_tag
from worker.store.keys import campaign_keys

Result = Literal["applied", "changed", "fenced", "held"]
"""Nothing is written if the definition has changed, or the campaign is fenced for a repair. "held"
is a fence that is about to be lifted, so that the repair will not see feedback that arrives now."""

_MOST_TRIES = 20
# An update is refused once it is this old, or an impression that it counts has gone stale.
_OLDEST_UPDATE_MS = 1000
# But it gets this long to reach Redis, and twice as long at each try, so that a slow link works.
_FIRST_ALLOWANCE_MS = 20
_ARM = 1 + DIMENSIONS.index("arm")


class Handle:
    """What one worker knows of one version of a campaign in Redis. Any of it may be out of date."""

    def __init__(self, namespace: str, campaign: Campaign) -> None:
        self.campaign = campaign
        self.keys = [key.encode() for key in campaign_keys(namespace, campaign.name)]
        self.version = version_tag(campaign)
        self.ledger: dict[str, bytes] = {}
        self.ids_were_new = False
        """Whether the last impressions were all new, and so the next are worth guessing at."""
        self.last_write = 0
        """A Redis whose own last write is earlier has been restored from an older copy."""
        self.clock_lead = 0.0
        """At least how far Redis's clock is ahead of this process's, in milliseconds."""


class Transaction(ABC):
    """Up to MOST_IDS_PER_CALL records of one campaign, on their way through Redis."""

    script: ClassVar[Literal["decide", "feedback"]]

    result: Result | None = None
    update: Update
    _valid_until = 0
    _allowance = _FIRST_ALLOWANCE_MS
    now = 0
    """The time that the rules were given, by Redis's clock."""

    def __init__(
        self, handle: Handle, topic_id: str, partitions: Iterable[int], digests: Sequence[bytes]
    ) -> None:
        self.handle = handle
        self.digests = digests
        self._offset_fields = {p: layout.offset_field(topic_id, p) for p in partitions}
        self._fields = ["segments", *self._offset_fields.values()]
        self._read = b""
        self._ledger_writes: dict[str, bytes] = {}
        self._writes: tuple[Any, ...] = ()

    @abstractmethod
    def rule(self, memory: Memory, now: int) -> Update:
        """It must be pure, since it may run more than once."""

    def guess(self) -> None:
        """Without this the first call only reads, since the script refuses a time of zero."""
        if self.script == "decide" and self.handle.ids_were_new:
            known = self.handle.ledger
            self._run([known.get(field, b"") for field in self._fields], [], [])

    def _run(self, ledger: list[bytes], decisions: list[bytes], early: list[bytes]) -> None:
        memory = Memory(
            {d: layout.unpack_decision(v) for d, v in pairs(decisions).items()}
            if decisions
            else {},
            layout.unpack_early(early) if early else {},
            layout.unpack_segments(ledger[0]),
            {p: int(n) for p, n in zip(self._offset_fields, ledger[1:], strict=True) if n},
        )
        self._read = b"|".join(ledger) + b"|".join(decisions) + b"|".join(early)
        self.now = int(_monotonic_ms() + self.handle.clock_lead)
        self.update = update = self.rule(memory, self.now)
        holds_until = min(update.holds_until, self.now + _OLDEST_UPDATE_MS)
        self._valid_until = int(max(holds_until, self.now + self._allowance))
        self._allowance *= 2

        self._ledger_writes = {self._offset_fields[p]: b"%d" % n for p, n in update.applied.items()}
        if update.segments is not memory.segments:
            self._ledger_writes["segments"] = layout.pack_segments(update.segments)
        stored: list[Any] = [None] * (2 * len(update.decisions))
        stored[::2], stored[1::2] = (
            update.decisions,
            layout.pack_decisions(update.decisions.values()),
        )
        chunk = b""
        if stored and self.script == "decide":
            show = update.decisions[stored[0]].show
            chunk = layout.pack_chunk(show.decided_at, show.feedback_until, update.decisions)
        arms, cells, counts = self.handle.campaign.arms, update.changes.cells, update.changes.counts
        self._writes = (
            list(chain(*self._ledger_writes.items())),
            stored,
            chunk,
            list(chain(*layout.pack_early(update.early))) if update.early else (),
            [(c[0], arms[c[_ARM]], layout.pack_cell(*c), n) for c, n in cells.items()],
            {layout.count_field(*count): n for count, n in counts.items()} if counts else {},
            update.feedback_read_to,
        )

    def argument(self, packer: Packer) -> bytes:
        """For include/compare_and_set.lua."""
        handle = self.handle
        # The next trip is prepared before this one is back, so take it to succeed.
        handle.ledger |= self._ledger_writes
        times = handle.last_write, self.now, self._valid_until
        checks = handle.version, *times, self._fields, self.digests, self._read
        packed: bytes = packer.pack(checks) + packer.pack(self._writes)
        return packed

    def take(self, reply: list[Any], clock_lead: float) -> None:
        handle, status = self.handle, reply[0]
        if status == b"ok":
            handle.last_write, self.result = reply[1], "applied"
            handle.clock_lead = max(handle.clock_lead, clock_lead)
        elif status == b"found":
            _, ledger, decisions, early = reply
            handle.clock_lead = clock_lead
            handle.ledger |= zip(self._fields, ledger, strict=True)
            if self.script == "decide":
                handle.ids_were_new = not (decisions or early)
            self._run(ledger, decisions, early)
        else:
            # A repair may set the last write back, which must not look like another loss.
            handle.last_write, self.result = 0, status.decode()


Some = TypeVar("Some", bound=Transaction)


def transact(redis: Connection, trips: Iterator[list[Some]]) -> Iterator[Some]:
    """Send each trip in one round, and give back its transactions, in order, with their results.

    The caller's work on one trip's results, and the rules for the next, run while Redis is busy.
    A trip holds no campaign twice. After a refusal, that campaign's later transactions are left
    out, since their offsets would pass over the refused records. Others may be left out too.
    Before an error is raised, all that is known to be applied is given back.
    """

    def prepare() -> list[Some]:
        for transaction in (trip := next(trips, [])):
            transaction.guess()
        return trip

    done: list[Some] = []
    refused: set[Handle] = set()
    upcoming = prepare()
    while trip := [each for each in upcoming if each.handle not in refused]:
        try:
            with redis.calling(_calls(redis, trip)) as replies:
                reporting, done = done, []
                yield from reporting
                upcoming = prepare()
            _settle(redis, trip, replies)
        except UnavailableError:
            yield from (each for each in done + trip if each.result == "applied")
            raise
        refused |= {each.handle for each in trip if each.result != "applied"}
        done = trip
    yield from done


def _calls(redis: Connection, trip: Sequence[Transaction]) -> list[Call]:
    """A call costs far more than a campaign in it, but in a Cluster it can reach only one."""
    # Redis's MessagePack has one type for both text and bytes.
    packer = Packer(use_bin_type=False)
    return [
        Call(
            some[0].script,
            [key for each in some for key in each.handle.keys],
            [each.argument(packer) for each in some],
        )
        for some in ([[each] for each in trip] if redis.is_sharded else [trip])
    ]


def _settle(redis: Connection, trip: Sequence[Transaction], replies: list[Any]) -> None:
    for _ in range(_MOST_TRIES):
        answered_at, waiting = _monotonic_ms(), iter(trip)
        for now, *results in replies:
            for result in results:
                next(waiting).take(result, now - answered_at)
        if not (trip := [each for each in trip if not each.result]):
            return
        replies = redis.call_all(_calls(redis, trip))
    raise UnavailableError("other workers keep changing the same decisions first")


def _monotonic_ms() -> float:
    return time.monotonic() * 1000
