"""All that is counted of a campaign: whole-number sums, which no order of records can change."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Literal, Self

import numpy as np

from worker.core.context import Values
from worker.core.duels import THE_FIELD, is_kept_apart, points_for
from worker.core.model import NO_ARM, UNIT_WEIGHT, Show
from worker.core.periods import FOLDINGS
from worker.core.table import TOTALS, Floats, Ints, Pairs, Table

CLICK_OUTCOMES = ("credited", "duplicate", "late", "unmatched")
UNCOUNTED_OUTCOMES = ("skipped", "not_shown", "stale", "no_arm")
# These help to find a sender's mistake. No audit checks them, since the topics cannot tell a
# repeated id from a decision that was published twice, nor when a decision was forgotten.
HINTS = ("repeated", "after_grace", "time_replaced")

# Delay bin i runs from edge i to edge i + 1, in seconds: 0, 1, 1.5, 2, 3, 4, 6, 8, 12, …
DELAY_EDGES: Floats = np.array([0.0, *(m * 2.0**e for e in range(23) for m in (1, 1.5))])
DELAY_BINS = len(DELAY_EDGES) - 1
_BIN_ENDS_MS = [int(1000 * edge) for edge in DELAY_EDGES[1:]]

Part = Literal["totals", "counts", "recent", "timeline", "days", "pairs"]
"""A reader names the parts of a tally that it needs, and the store fetches no others.

The last three are not whole without the recent rows, so each brings those along.
"""

_SHOWN, _CLICKS, _EXTRA_WEIGHT, _WINS, _LOSSES = range(len(Table.MEASURES))


def delay_bin(ms: int) -> int:
    return bisect_right(_BIN_ENDS_MS, ms)


class Changes:
    """What to add to a tally."""

    def __init__(self) -> None:
        self.cells: dict[tuple[int, ...], int] = defaultdict(int)
        """By the index of a measure, and the value of each dimension."""
        self.viewers: dict[tuple[int, ...], int] = defaultdict(int)
        """By the index of a measure, an arm, and each value of a show's context."""
        self.counts: dict[tuple[str, str], int] = defaultdict(int)
        """By the name of a histogram, and its label."""

    def add_shows(self, show: Show, amount: int = 1) -> None:
        arm, _, holdout, rival, weight, context, _, _, _, at, _, _, lineup = show
        second, restricted = at // 1000, rival != NO_ARM
        self.cells[_SHOWN, second, arm, holdout, restricted, THE_FIELD, lineup] += amount
        if weight != UNIT_WEIGHT:
            extra = amount * (weight - UNIT_WEIGHT)
            self.cells[_EXTRA_WEIGHT, second, arm, holdout, restricted, THE_FIELD, lineup] += extra
        if context:
            self.viewers[_SHOWN, arm, *context] += amount

    def add_clicks(self, show: Show, amount: int = 1) -> None:
        arm, _, holdout, rival, _, context, _, _, _, at, _, _, lineup = show
        second, restricted = at // 1000, rival != NO_ARM
        self.cells[_CLICKS, second, arm, holdout, restricted, THE_FIELD, lineup] += amount
        if context:
            self.viewers[_CLICKS, arm, *context] += amount
        if restricted and (points := amount * points_for(show)):
            if is_kept_apart(arm, rival):
                self.cells[_WINS, second, arm, holdout, restricted, rival + 1, lineup] += points
            else:
                self.cells[_WINS, second, arm, holdout, restricted, THE_FIELD, lineup] += points
                self.cells[_LOSSES, second, rival, holdout, restricted, THE_FIELD, lineup] += points

    def add_outcome(self, outcome: str, amount: int = 1) -> None:
        self.counts["outcome", outcome] += amount

    def add_delay(self, arm: int, bin_: int, amount: int = 1) -> None:
        self.counts["delay", f"{bin_}/{arm}"] += amount

    def take_back(self, other: "Changes") -> None:
        for cell, amount in other.cells.items():
            self.cells[cell] -= amount
        for viewer, amount in other.viewers.items():
            self.viewers[viewer] -= amount
        for count, amount in other.counts.items():
            self.counts[count] -= amount


def viewer_rows(viewers: Mapping[tuple[int, ...], int]) -> Ints:
    """From `Changes.viewers` to the rows that `Pairs.of_viewers` takes."""
    measures, *rest = zip_longest(*viewers, fillvalue=0)
    return np.array([measures, tuple(viewers.values()), *rest], np.int64).T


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
    recent: list[Table] = field(default_factory=list)
    """Rows of one second each, which `fold` has yet to move into the timeline and the days."""
    pairs: Pairs = field(default_factory=Pairs.of)
    recent_pairs: list[Pairs] = field(default_factory=list)
    folded_at: int = 0
    """In epoch seconds. It tells how long each period of the timeline is."""
    read_to: int = 0
    """Feedback that arrived before this time, in epoch milliseconds, has been counted."""

    def add(self, changes: Changes) -> None:
        self.counts.update(changes.counts)
        if changes.cells:
            self.add_rows(Table.from_cells(list(changes.cells), list(changes.cells.values())))
        if changes.viewers:
            self.recent_pairs.append(Pairs.of_viewers(viewer_rows(changes.viewers)))

    def add_rows(self, table: Table) -> None:
        self.recent.append(table)
        for measure, totals in self.totals.items():
            sums = np.bincount(table["arm"], table[measure])
            for arm in sums.nonzero()[0].tolist():
                totals[self.arms[arm]] += int(sums[arm])

    def fold(self, second: int) -> None:
        recent, self.recent, self.folded_at = Table.joined(Table.of(), *self.recent), [], second
        self.timeline = FOLDINGS["timeline"].fold(self.timeline, recent, second)
        self.days = FOLDINGS["days"].fold(self.days, recent, second)
        if self.recent_pairs:
            self.pairs = Pairs.joined(self.pairs, *self.recent_pairs).summed()
            self.recent_pairs = []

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
        return Counter({label: n for (name, label), n in self.counts.items() if name == "outcome"})

    @property
    def delays(self) -> Ints:
        """Clicks per delay bin."""
        delays: Ints = self.delays_by_arm.sum(axis=0)
        return delays

    @property
    def delays_by_arm(self) -> Ints:
        """Arms × delay bins, and a last row for clicks from format v1, which did not note the arm.

        A count is negative where one of those clicks has been taken back since.
        """
        delays = np.zeros((len(self.arms) + 1, DELAY_BINS), np.int64)
        for (name, label), count in self.counts.items():
            if name == "delay":
                bin_, _, arm = label.partition("/")
                delays[min(int(arm or -1), len(self.arms)), int(bin_)] += count
        return delays
