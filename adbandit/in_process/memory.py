"""What Redis holds for a campaign, in this process instead."""

import heapq
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from schemas.campaign import Campaign
from schemas.limits import EARLY_FEEDBACK_MS
from worker.core.changes import Changes
from worker.core.context import Waiting
from worker.core.model import Decision
from worker.core.rules import Early, Memory, Update
from worker.core.state import State
from worker.core.tally import Tally

# Adding to a table takes as long for one record as for this many, so they are added together.
_RECORDS_AT_ONCE = 200
_MOST_UNFOLDED, _MOST_UNFOLDED_PAIRS = 500, 500_000


class Chunk(NamedTuple):
    """Decisions that can be forgotten together."""

    due: int
    feedback_until: int
    digests: list[bytes]


@dataclass
class InMemory:
    """Times are epoch milliseconds."""

    counted: State = field(default_factory=lambda: State(Tally([])))
    """It lacks the latest records until `tally` is asked for."""
    decisions: dict[bytes, Decision] = field(default_factory=dict)
    early: Early = field(default_factory=dict)
    expiry: list[Chunk] = field(default_factory=list)
    """A heap."""
    waiting: Waiting = field(default_factory=Waiting)

    def __post_init__(self) -> None:
        self._changes, self._records, self._early_pruned_at = Changes(), 0, 0

    @property
    def tally(self) -> Tally:
        if self._records:
            self._add_changes()
        return self.counted.tally

    def memory(self) -> Memory:
        return Memory(self.decisions, self.early, self.counted.tally.values, {})

    def state(self, now: int) -> State:
        """A copy, which later records leave as it is."""
        tally, now = self.tally, max(now, self.counted.written_at)
        tally = replace(
            tally,
            totals={measure: Counter(per_arm) for measure, per_arm in tally.totals.items()},
            counts=Counter(tally.counts),
            recent=[*tally.recent],
            recent_pairs=[*tally.recent_pairs],
            read_to=now,
        )
        baselines, remembered = [*map(dict, self.counted.baselines)], len(self.decisions)
        return replace(
            self.counted, tally=tally, now=now, remembered=remembered, baselines=baselines
        )

    def write(self, update: Update, now: int) -> None:
        counted, tally = self.counted, self.counted.tally
        self.decisions |= update.decisions
        for digest, kinds in update.early.items():
            self.early.setdefault(digest, {}).update(kinds)
        if update.uncounted:
            self.waiting.note(update.uncounted)
        tally.values, tally.read_to = update.values, max(tally.read_to, update.feedback_read_to)
        counted.written_at = max(counted.written_at, now)
        self._changes.add(update.changes)
        self._records += len(update.answers)
        if self._records >= _RECORDS_AT_ONCE:
            self._add_changes()

    def _add_changes(self) -> None:
        tally = self.counted.tally
        tally.add(self._changes)
        self._changes, self._records = Changes(), 0
        self.counted.move_baselines()
        unfolded_pairs = sum(map(len, tally.recent_pairs))
        if len(tally.recent) > _MOST_UNFOLDED or unfolded_pairs > _MOST_UNFOLDED_PAIRS:
            tally.fold(self.counted.fold_second)

    def expire_later(self, campaign: Campaign, new: dict[bytes, Decision]) -> None:
        if new:
            latest = next(reversed(new.values())).show
            until = latest.feedback_until
            due = max(until, latest.decided_at + campaign.max_age)
            heapq.heappush(self.expiry, Chunk(due, until, list(new)))

    def advance(self, read_to: int) -> None:
        """Take both streams as read up to this time, and forget what they can no longer name."""
        counted = self.counted
        counted.tally.read_to = max(counted.tally.read_to, read_to)
        while self.expiry and self.expiry[0].due < read_to:
            _, until, digests = heapq.heappop(self.expiry)
            counted.forgotten_through = max(counted.forgotten_through, until)
            for digest in digests:
                decision = self.decisions[digest]
                if decision.reactions and decision.needed_until >= read_to:
                    heapq.heappush(self.expiry, Chunk(decision.needed_until, until, [digest]))
                else:
                    del self.decisions[digest]
        if (oldest := read_to - EARLY_FEEDBACK_MS) > self._early_pruned_at:
            self.early = {d: at for d, at in self.early.items() if max(at.values()) >= oldest}
            self._early_pruned_at = read_to
