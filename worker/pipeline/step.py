"""What impressions and feedback have in common: parsed, grouped by campaign, and sent in trips."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

from worker.kafka.types import Record
from worker.pipeline.outbox import Outbox
from worker.pipeline.roster import Entry, Roster
from worker.store.connection import Connection
from worker.store.counting import Transaction, transact
from worker.store.scripts import MOST_IDS_PER_CALL

Row = TypeVar("Row", bound=tuple[Any, ...])
"""A record, followed by what was read from it."""
Part = TypeVar("Part", bound=Transaction)

# Each campaign in a trip costs Redis about as much as this many more records.
_CAMPAIGN_WEIGHT = 12


class Step(ABC, Generic[Row, Part]):
    def __init__(self, redis: Connection, roster: Roster) -> None:
        self._redis = redis
        self._roster = roster

    @abstractmethod
    def _parse(self, records: Sequence[Record], outbox: Outbox) -> dict[str, list[Row]]:
        """By the name of the campaign, in the order of the records."""

    @abstractmethod
    def _transaction(self, entry: Entry, group: list[Row]) -> Part: ...

    @abstractmethod
    def _report(self, applied: Part, outbox: Outbox) -> None: ...

    @abstractmethod
    def _pass_over(self, entry: Entry, group: list[Row], held: bool, outbox: Outbox) -> None:
        """Deal with the records of a campaign that is fenced, for which nothing can be stored."""

    def _prepare(self, entries: Sequence[Entry]) -> None:
        """Called before these campaigns' transactions are made."""

    def _turn_away(self, name: str, group: list[Row], outbox: Outbox, why: str) -> None:
        outbox.turn_away([row[0] for row in group], f"campaign: {name!r} {why}")

    def apply(self, records: Sequence[Record], outbox: Outbox) -> None:
        groups = self._parse(records, outbox)
        # A campaign whose definition has changed goes round again, with what is left of its group.
        while groups:
            entries = self._existing(groups, outbox)
            self._prepare(list(entries.values()))
            for transaction in transact(self._redis, self._trips(entries, dict(groups))):
                name = transaction.handle.campaign.name
                if transaction.result == "applied":
                    self._report(transaction, outbox)
                    if rest := groups.pop(name)[MOST_IDS_PER_CALL:]:
                        groups[name] = rest
                elif transaction.result == "changed":
                    self._roster.forget(name)
                else:
                    outbox.fenced.add(name)
                    held = transaction.result == "held"
                    self._pass_over(entries[name], groups.pop(name), held, outbox)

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
                outbox.fenced.add(name)
                self._pass_over(lost[name], groups.pop(name), False, outbox)
            else:
                self._turn_away(name, groups.pop(name), outbox, "does not exist")
        return entries

    def _trips(
        self, entries: Mapping[str, Entry], groups: Mapping[str, list[Row]]
    ) -> Iterator[list[Part]]:
        """A trip ends once it weighs as much as a full transaction, so it has no campaign twice."""
        trip: list[Part] = []
        weight = 0
        for name, entry in entries.items():
            for start in range(0, len(groups[name]), MOST_IDS_PER_CALL):
                part = groups[name][start : start + MOST_IDS_PER_CALL]
                trip.append(self._transaction(entry, part))
                weight += len(part) + _CAMPAIGN_WEIGHT
                if weight >= MOST_IDS_PER_CALL:
                    yield trip
                    trip, weight = [], 0
        if trip:
            yield trip
