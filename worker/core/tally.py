"""All that is counted of a campaign: whole-number sums, which no order of records can change."""

from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from worker.core.model import Show
from worker.core.periods import FOLDINGS
from worker.core.table import MEASURES, Floats, Ints, Table

CLICK_OUTCOMES = ("credited", "duplicate", "late", "unmatched")
UNCOUNTED_OUTCOMES = ("skipped", "not_shown", "stale", "no_arm")
# These help to find a sender's mistake. No audit checks them, since the topics cannot tell a
# repeated id from a decision that was published twice, nor when a decision was forgotten.
HINTS = ("repeated", "after_grace", "time_replaced")

# Delay bin i runs from edge i to edge i + 1, in seconds: 0, 1, 1.5, 2, 3, 4, 6, 8, 12, …
DELAY_EDGES: Floats = np.array([0.0, *(m * 2.0**e for e in range(23) for m in (1, 1.5))])
DELAY_BINS = len(DELAY_EDGES) - 1
_BIN_ENDS_MS = [int(1000 * edge) for edge in DELAY_EDGES[1:]]

Part = Literal["totals", "counts", "recent", "timeline", "days"]
"""A reader names the parts of a tally that it needs, and the store fetches no others.

The timeline and the days are not whole without the recent rows, so each brings those along.
"""

_MEASURE_INDEX = {name: index for index, name in enumerate(MEASURES)}


def delay_bin(ms: int) -> int:
    return bisect_right(_BIN_ENDS_MS, ms)


class Changes:
    """What to add to a tally."""

    def __init__(self) -> None:
        self.cells: dict[tuple[int, ...], int] = defaultdict(int)
        """By the index of a measure, and the value of each dimension."""
        self.counts: dict[tuple[str, str], int] = defaultdict(int)
        """By the name of a histogram, and its label."""

    def add(self, measure: str, show: Show, amount: int = 1) -> None:
        second = show.decided_at // 1000
        self.cells[_MEASURE_INDEX[measure], second, show.arm, show.segment, show.holdout] += amount

    def add_outcome(self, outcome: str, amount: int = 1) -> None:
        self.counts["outcome", outcome] += amount

    def add_delay(self, bin_: int, amount: int = 1) -> None:
        self.counts["delay", str(bin_)] += amount


@dataclass
class Tally:
    arms: list[str]
    segments: list[str] = field(default_factory=list)
    """Segment number n is at index n − 1."""
    totals: dict[str, Counter[str]] = field(
        default_factory=lambda: {measure: Counter() for measure in MEASURES}
    )
    """Per measure and arm, since the campaign began."""
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    timeline: Table = field(default_factory=Table.of)
    days: Table = field(default_factory=Table.of)
    recent: list[Table] = field(default_factory=list)
    """Rows of one second each, which `fold` has yet to move into the timeline and the days."""
    folded_at: int = 0
    """In epoch seconds. It tells how long each period of the timeline is."""
    read_to: int = 0
    """Feedback that arrived before this time, in epoch milliseconds, has been counted."""

    def add(self, changes: Changes) -> None:
        self.counts.update(changes.counts)
        if changes.cells:
            self.add_rows(Table.from_cells(list(changes.cells), list(changes.cells.values())))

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
        delays = np.zeros(DELAY_BINS, np.int64)
        for (name, label), count in self.counts.items():
            if name == "delay":
                delays[int(label)] = count
        return delays
