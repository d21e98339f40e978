"""All that is counted of a campaign: whole-number sums, which no order of records can change."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Literal, Self

import numpy as np

from worker.core.changes import Changes, viewer_rows
from worker.core.claims import NO_CLAIMS, Claims
from worker.core.context import Values
from worker.core.delays import Delays, arm_in, histogram_by_arm
from worker.core.periods import FOLDINGS, in_periods
from worker.core.table import TOTALS, AnyTable, Ints, Mask, Pairs, Pieces, Table

Part = Literal["totals", "counts", "recent", "timeline", "days", "cohorts", "pairs"]
"""A reader names the parts of a tally that it needs, and the store fetches no others.

The last four are not whole without the recent rows, so each brings those along.
"""

SHED_TABLES = ("pairs", "cohorts")
"""Those that keep no rows for a removed arm."""


@lru_cache(maxsize=16)
def _is_kept(removed: frozenset[int], arms: int) -> Mask:
    return np.isin(np.arange(arms), list(removed), invert=True)


@dataclass
class Tally:
    arms: list[str]
    values: Values = field(default_factory=Values)
    totals: dict[str, Counter[str]] = field(
        default_factory=lambda: {measure: Counter() for measure in TOTALS}
    )
    """Per measure and arm, since the campaign began."""
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    timeline: Table = field(default_factory=Table.of)
    days: Table = field(default_factory=Table.of)
    cohorts: Table = field(default_factory=Table.of)
    """Lifetime sums of the shows that had a user."""
    recent: list[Table] = field(default_factory=list)
    """Rows of one second each, which `fold` has yet to move into those three tables."""
    pairs: Pairs = field(default_factory=Pairs.of)
    recent_pairs: list[Pairs] = field(default_factory=list)
    timeline_pieces: Pieces[Table] = field(default_factory=Pieces)
    pairs_pieces: Pieces[Pairs] = field(default_factory=Pieces)
    """The rest of those two tables, in a large tally that was read for a fit."""
    folded_at: int = 0
    """In epoch seconds. It tells how long each period of the timeline is."""
    read_to: int = 0
    """Feedback that arrived before this time, in epoch milliseconds, has been counted."""
    removed: frozenset[int] = frozenset()
    """The numbers of the arms that are retired for good."""
    claims: Claims = NO_CLAIMS
    """What earlier verdicts have proven. It comes with the part `counts`."""

    def add(self, changes: Changes) -> None:
        self.counts.update(changes.counts)
        if changes.cells:
            self.add_rows(Table.from_cells(list(changes.cells), list(changes.cells.values())))
        if changes.viewers:
            self.add_viewers(viewer_rows(changes.viewers))

    def add_viewers(self, rows: Ints) -> None:
        self.recent_pairs.append(Pairs.of_viewers(rows))

    def add_rows(self, table: Table) -> None:
        self.recent.append(table)
        for measure, totals in self.totals.items():
            if measure in table:
                sums = np.zeros(len(self.arms), np.int64)
                np.add.at(sums, table["arm"], table[measure])
                for arm in sums.nonzero()[0].tolist():
                    totals[self.arms[arm]] += int(sums[arm])

    def fold(self, second: int) -> None:
        recent, self.recent, self.folded_at = Table.joined(*self.recent), [], int(second)
        for name, folding in FOLDINGS.items():
            setattr(self, name, folding.fold(getattr(self, name), recent, second))
        self.timeline_pieces = self.timeline_pieces.map(partial(in_periods, now=second))
        if self.recent_pairs:
            recent_pairs, self.recent_pairs = Pairs.sum_of(self.recent_pairs), []
            self.pairs = self.pairs.plus(recent_pairs)
        if self.removed:
            self._shed_removed()

    def _shed_removed(self) -> None:
        """A removed arm keeps its totals, days and timeline, which reports and the lift read.

        A late click adds to the rest again, so every fold sheds it.
        """
        for name in SHED_TABLES:
            setattr(self, name, self.kept_rows(getattr(self, name)))
        if shed := self.delays_of_removed():
            # A view shares its counts with the tally that it came from.
            self.counts = Counter({key: n for key, n in self.counts.items() if key not in shed})

    def delays_of_removed(self) -> set[tuple[str, str]]:
        """As keys of `counts`."""
        return {key for key in self.counts if arm_in(key[1]) in self.removed}

    def kept_rows(self, table: AnyTable) -> AnyTable:
        """Those of the arms that are not removed."""
        if not (self.removed and len(table)):
            return table
        # A row may be of an arm that was added after `arms` was read.
        is_kept = np.append(_is_kept(self.removed, len(self.arms)), True)
        return table.where(is_kept.take(table["arm"], mode="clip"))

    @property
    def kept(self) -> Ints:
        """The numbers of the arms that are not removed."""
        return np.flatnonzero(_is_kept(self.removed, len(self.arms)))

    def without_removed(self) -> Self:
        """A view in which the removed arms were never shown, which is what a policy is given."""
        if not self.removed:
            return self
        arms = [self.arms[number] for number in self.kept.tolist()]
        view = replace(
            self,
            totals={m: Counter({a: n[a] for a in arms}) for m, n in self.totals.items()},
            timeline=self.kept_rows(self.timeline),
            days=self.kept_rows(self.days),
            recent=list(map(self.kept_rows, self.recent)),
            recent_pairs=list(map(self.kept_rows, self.recent_pairs)),
            timeline_pieces=self.timeline_pieces.map(self.kept_rows),
            pairs_pieces=self.pairs_pieces.map(self.kept_rows),
        )
        view._shed_removed()
        return view

    def as_of(self, second: int) -> Self:
        """A folded view, which leaves this tally as it is."""
        view = replace(self)
        view.fold(second)
        return view

    def shown_and_clicks(self) -> tuple[Ints, Ints]:
        """Per arm. Operators can edit the totals in Redis, so they are made consistent here."""
        shown, clicks = (
            np.array([self.totals[measure].get(arm, 0) for arm in self.arms], np.int64)
            for measure in ("shown", "clicks")
        )
        shown = np.maximum(shown, 0)
        return shown, np.minimum(np.maximum(clicks, 0), shown)

    @property
    def outcomes(self) -> Counter[str]:
        return self.labelled("outcome")

    def labelled(self, histogram: str) -> Counter[str]:
        return Counter({label: n for (name, label), n in self.counts.items() if name == histogram})

    @property
    def delays(self) -> Ints:
        """Clicks per delay bin."""
        delays: Ints = self.delays_by_arm.sum(axis=0)
        return delays

    @property
    def delays_by_arm(self) -> Ints:
        return self.histogram("delay")

    def histogram(self, histogram: Delays) -> Ints:
        return histogram_by_arm(self.labelled(histogram), len(self.arms))
