"""What impressions and feedback have in common: parsed, grouped by campaign, and sent in trips."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, ClassVar, Generic, TypeVar

from worker.kafka.types import Record
from worker.pipeline.backlog import Backlog
from worker.pipeline.outbox import Outbox
from worker.pipeline.roster import Entry, Roster
from worker.store.connection import Connection, ShardDownError
from worker.store.counting import Transaction, transact
from worker.store.scripts import MOST_IDS_PER_CALL

Row = TypeVar("Row", bound=tuple[Any, ...])
"""A record, followed by what was read from it."""
Part = TypeVar("Part", bound=Transaction)
_Left = dict[str, tuple[list[Row], float]]
"""By campaign, the rows for the backlog, and for how many seconds they rest there."""

# Each campaign in a trip costs Redis about as much as this many more records.
_CAMPAIGN_COST = 12
# How soon a campaign that cannot be written to is tried again.
_RETRY_SECONDS = 0.1


class Step(ABC, Generic[Row, Part]):
    _waits_out_a_hold: ClassVar[bool] = False
    """Whether records are kept for the end of a repair that would no longer read them."""

    def __init__(self, redis: Connection, roster: Roster, backlog_bytes: int) -> None:
        self.backlog = Backlog(backlog_bytes)
        self._redis = redis
        self._roster = roster

    @abstractmethod
    def _parse(self, records: Sequence[Record], outbox: Outbox) -> dict[str, list[Row]]:
        """By the name of the campaign, in the order of the records."""

    @abstractmethod
    def _transaction(self, entry: Entry, group: list[Row]) -> Part:
        """For the whole group, or for its first rows if the campaign's turn ends with them."""

    @abstractmethod
    def _report(self, applied: Part, outbox: Outbox) -> None: ...

    @abstractmethod
    def _pass_over(self, entry: Entry, group: list[Row], outbox: Outbox) -> None:
        """Deal with the records of a campaign that is fenced, for which nothing can be stored."""

    def _prepare(self, entries: Sequence[Entry]) -> None:
        """Called before these campaigns' transactions are made."""

    def _turn_away(self, name: str, group: list[Row], outbox: Outbox, why: str) -> None:
        outbox.turn_away(_records(group), f"campaign: {name!r} {why}")

    def apply(self, records: Sequence[Record], outbox: Outbox) -> None:
        """The backlog gets a turn too. After an error, these records must be given again."""
        groups, turns, backlog = self._parse(records, outbox), {}, self.backlog
        if backlog.campaigns:
            backlog.drop_repeats(records)
            for name in groups.keys() & backlog.campaigns:
                backlog.add(name, _records(groups.pop(name)))
            turns = backlog.turns()
            groups |= self._parse(list(chain(*turns.values())), outbox)
        left: _Left[Row] = {}
        # A campaign whose definition has changed goes round again, with what is left of its group.
        while groups:
            try:
                self._send(groups, left, outbox)
            except ShardDownError:
                if not (stopped := list(filter(self._redis.is_on_a_shard_down, groups))):
                    raise
                left |= {name: (groups.pop(name), _RETRY_SECONDS) for name in stopped}
        for name in turns | left:
            rows, rest_seconds = left.get(name, ([], 0))
            backlog.end_turn(name, len(turns.get(name, ())), _records(rows), rest_seconds)

    def _send(self, groups: dict[str, list[Row]], left: _Left[Row], outbox: Outbox) -> None:
        """Rows leave `groups` only once they are dealt with, or have moved to `left`."""
        entries = self._existing(groups, outbox)
        self._prepare(list(entries.values()))
        for transaction in transact(self._redis, self._trips(entries, dict(groups))):
            name = transaction.handle.campaign.name
            if transaction.result == "applied":
                self._report(transaction, outbox)
                rest = groups.pop(name)[transaction.size :]
                if rest and transaction.size == MOST_IDS_PER_CALL:
                    groups[name] = rest
                elif rest:
                    left[name] = rest, 0
            elif transaction.result == "changed":
                self._roster.forget(name)
            elif transaction.result == "held" and self._waits_out_a_hold:
                outbox.fenced.add(name)
                left[name] = groups.pop(name), _RETRY_SECONDS
            else:
                self._refuse(entries[name], groups, outbox)

    def _refuse(self, fenced: Entry, groups: dict[str, list[Row]], outbox: Outbox) -> None:
        outbox.fenced.add(name := fenced.campaign.name)
        self._pass_over(fenced, groups[name], outbox)
        del groups[name]

    def _existing(self, groups: dict[str, list[Row]], outbox: Outbox) -> dict[str, Entry]:
        """Those that Redis has. The others' groups are dealt with, and taken out."""
        entries = self._roster.find(groups)
        if len(entries) == len(groups):
            return entries
        lost = self._roster.find_lost(groups.keys() - entries.keys())
        # One that was created just now only seems to be lost.
        entries |= self._roster.find(lost)
        for name in groups.keys() - entries.keys():
            if name in lost:
                self._refuse(lost[name], groups, outbox)
            else:
                self._turn_away(name, groups.pop(name), outbox, "does not exist")
        return entries

    def _trips(
        self, entries: Mapping[str, Entry], groups: Mapping[str, list[Row]]
    ) -> Iterator[list[Part]]:
        """A trip ends once it costs as much as a full transaction, so it has no campaign twice."""
        trip: list[Part] = []
        cost = 0
        for name, entry in entries.items():
            for start in range(0, len(groups[name]), MOST_IDS_PER_CALL):
                part = groups[name][start : start + MOST_IDS_PER_CALL]
                trip.append(transaction := self._transaction(entry, part))
                cost += len(part) + _CAMPAIGN_COST
                if cost >= MOST_IDS_PER_CALL:
                    yield trip
                    trip, cost = [], 0
                if transaction.size < len(part):
                    break
        if trip:
            yield trip


def _records(group: Sequence[Row]) -> list[Record]:
    return [row[0] for row in group]
