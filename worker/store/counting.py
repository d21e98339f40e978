"""Applying the counting rules to campaigns in Redis: read, work out the update, compare and set.

Nearly every impression is new, so the read is guessed and not made. If the guess is wrong, or
another worker was first, the script writes nothing and returns what it found, and the rules run
again on that.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any, ClassVar, Literal, TypeVar

from schemas.campaign import Campaign
from schemas.errors import UnavailableError
from worker.core.context import Values
from worker.core.model import Feedback, Impression
from worker.core.rules import Memory, Update
from worker.store.connection import Call, Connection, pairs
from worker.store.definitions import version_tag
from worker.store.early import pack_early, unpack_early
from worker.store.keys import KEYS_TO_DECIDE, campaign_keys
from worker.store.ledger import offset_field, pack_values, unpack_values
from worker.store.packed_decisions import pack_chunk, pack_decisions, unpack_decision
from worker.store.recent import pack_additions
from worker.store.scripts import Argument, packed

Result = Literal["applied", "changed", "fenced", "held"]
"""Nothing is written if the definition has changed, or the campaign is fenced for a repair. "held"
is a fence that is about to be lifted, so that the repair will not see feedback that arrives now."""

_MOST_TRIES = 20
# An update is refused once it is this old, or an impression that it counts has gone stale.
_OLDEST_UPDATE_MS = 1000
# But it gets this long to reach Redis, and twice as long at each try, so that a slow link works.
_FIRST_ALLOWANCE_MS = 20


class Handle:
    """What one worker knows of one version of a campaign in Redis. Any of it may be out of date."""

    def __init__(
        self, namespace: str, campaign: Campaign, span: tuple[float, float] = (-math.inf, math.inf)
    ) -> None:
        self.campaign = campaign
        self.span = span
        """When the same flights run. Outside of that, the campaign counts as changed."""
        keys = [key.encode() for key in campaign_keys(namespace, campaign.name)]
        self.keys = {"decide": keys[:KEYS_TO_DECIDE], "feedback": keys}
        self.version = version_tag(campaign)
        self.ids_were_new = False
        """Whether the last impressions were all new, and so the next are worth guessing at."""
        self.last_write = 0
        """A Redis whose own last write is earlier has been restored from an older copy."""
        self.clock_lead = 0.0
        """At least how far Redis's clock is ahead of this process's, in milliseconds."""
        self.values_tag = b""
        self.guess = Memory({}, {}, Values(), {})
        """What the rules read if all the records in hand are new."""

    def note_values(self, tag: bytes, values: Values) -> None:
        if tag != self.values_tag:
            self.values_tag, self.guess = tag, self.guess._replace(values=values)


class Transaction(ABC):
    """Up to MOST_IDS_PER_CALL records of one campaign, on their way through Redis.

    With many campaigns there is one for nearly every impression, so it is kept light.
    """

    script: ClassVar[Literal["decide", "feedback"]]

    result: Result | None = None
    update: Update
    argument: tuple[Any, ...]
    """For include/compare_and_set.lua."""
    _allowance = _FIRST_ALLOWANCE_MS
    _values_assumed: Values
    """Those whose tag the last call gave. The handle may have moved on since."""

    def __init__(
        self, handle: Handle, topic_id: str, records: Sequence[Impression | Feedback]
    ) -> None:
        self.handle = handle
        self._topic_id = topic_id
        self._digests = [record.digest for record in records]
        self._first_offsets = {record.partition: record.offset for record in reversed(records)}

    @property
    def size(self) -> int:
        return len(self._digests)

    @abstractmethod
    def rule(self, memory: Memory, now: int) -> Update:
        """It must be pure, since it may run more than once."""

    def prepare(self) -> None:
        if self.handle.ids_were_new and self.script == "decide":
            self._run(self.handle.guess, b"")
        else:
            # The first call then only reads, since the script refuses a time of zero.
            self.argument = self._checks(0, 0, b"")

    def _checks(self, now: int, valid_until: int, read: bytes) -> tuple[Any, ...]:
        handle, firsts = self.handle, self._first_offsets
        self._values_assumed = handle.guess.values
        return (
            handle.version if not now or handle.span[0] <= now < handle.span[1] else "outdated",
            now,
            valid_until,
            [*map(offset_field, repeat(self._topic_id), firsts)],
            [*firsts.values()],
            self._digests,
            handle.values_tag,
            read,
        )

    def _run(self, memory: Memory, read: bytes) -> None:
        handle = self.handle
        now = int(time.monotonic() * 1000 + handle.clock_lead)
        self.update = update = self.rule(memory, now)
        holds_until = min(update.holds_until, now + _OLDEST_UPDATE_MS)
        checks = self._checks(now, int(max(holds_until, now + self._allowance)), read)

        ledger: list[Argument] = []
        for partition, offset in update.applied.items():
            ledger += offset_field(self._topic_id, partition), b"%d" % offset
        if update.values is not memory.values:
            fields = pack_values(update.values)
            ledger += chain(*fields.items())
            # The next trip is prepared before this one is back, so take it to succeed.
            handle.note_values(fields["values_tag"], update.values)
        decisions, chunk = pack_decisions(update.decisions), b""
        if decisions and self.script == "decide":
            show = update.decisions[decisions[0]].show
            chunk = pack_chunk(show.decided_at, show.feedback_until, update.decisions)
        early = list(chain(*pack_early(update.early))) if update.early else ()
        additions = pack_additions(update.changes, handle.campaign.arms)
        self.argument = *checks, ledger, decisions, chunk, early, additions, update.feedback_read_to

    def take(self, reply: Any, clock_lead: float) -> None:
        handle = self.handle
        if isinstance(reply, int):
            handle.last_write, self.result = reply, "applied"
            if clock_lead > handle.clock_lead:
                handle.clock_lead = clock_lead
        elif isinstance(reply, list):
            tag, values, offsets, decisions, early = reply
            handle.clock_lead = clock_lead
            handle.note_values(tag, unpack_values(values) if values else self._values_assumed)
            if self.script == "decide":
                handle.ids_were_new = not (decisions or early)
            last = {field.decode(): int(offset) for field, offset in pairs(offsets).items()}
            fields = {p: offset_field(self._topic_id, p) for p in self._first_offsets}
            memory = Memory(
                {digest: unpack_decision(v) for digest, v in pairs(decisions).items()},
                unpack_early(early),
                handle.guess.values,
                {p: last[field] for p, field in fields.items() if field in last},
            )
            self._allowance *= 2
            self._run(memory, b"".join(map(b"|".join, (offsets, decisions, early))))
        else:
            # A repair may set the last write back, which must not look like another loss.
            handle.last_write, self.result = 0, reply.decode()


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
            transaction.prepare()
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
    calls = []
    for some in [[each] for each in trip] if redis.is_sharded else [trip]:
        keys = list(chain.from_iterable([each.handle.keys[each.script] for each in some]))
        given = [each.handle.last_write for each in some], [each.argument for each in some]
        calls.append(Call(some[0].script, keys, [packed(given)]))
    return calls


def _settle(redis: Connection, trip: Sequence[Transaction], replies: list[Any]) -> None:
    for _ in range(_MOST_TRIES):
        answered_at, waiting = time.monotonic() * 1000, iter(trip)
        for now, *results in replies:
            for result in results:
                next(waiting).take(result, now - answered_at)
        if not (trip := [each for each in trip if not each.result]):
            return
        replies = redis.call_all(_calls(redis, trip))
    raise UnavailableError("other workers keep changing the same decisions first")
