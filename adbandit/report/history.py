"""Each ad's share of the shows, and its rate, over time."""

from typing import NamedTuple

import numpy as np

from adbandit.report.counts import RATE_SCALES
from schemas.campaign import Goal
from worker.core.periods import period_lengths
from worker.core.table import Floats, Ints
from worker.core.tally import Tally

# The latest periods are seconds long, so they are joined until a step is this part of the whole.
_SHORTEST_STEP = 1 / 48
# The last step may have only just begun, and the shares of a few shows would look like a change.
_SHOWS_IN_LAST_STEP = 100
# A rate from fewer clicks or orders than this is mostly noise, so its step is made longer.
_EVENTS_PER_POINT = 40
_MOST_POINTS = 16


class Point(NamedTuple):
    """Times are epoch seconds."""

    start: int
    end: int
    shown: int
    rate: float


class History:
    def __init__(self, tally: Tally, goal: Goal) -> None:
        """The tally must be folded."""
        self._goal, self._rows = goal, tally.timeline
        starts, sizes = self._rows.periods()
        ends = starts + period_lengths(starts, tally.folded_at)
        lengths = np.diff(starts, append=ends[-1:])
        firsts = _groups(lengths, lengths.sum() * _SHORTEST_STEP)
        if len(firsts) > 1 and ends[firsts[-1] - 1] == starts[firsts[-1]]:
            latest = self._rows["shown"] @ (self._rows["second"] >= starts[firsts[-1]])
            firsts = firsts[:-1] if latest < _SHOWS_IN_LAST_STEP else firsts
        self.starts: Ints = starts[firsts]
        self.ends: Ints = np.maximum.reduceat(ends, firsts)
        """Of each step, in epoch seconds. There is a gap where no ad was shown."""
        self._step = self.starts.searchsorted(starts, "right").repeat(sizes) - 1

    def shares(self, arms: list[int]) -> Floats:
        """Steps × these arms, and a last column for all the others."""
        column = np.full(max([*arms, self._rows["arm"].max(initial=0)]) + 1, len(arms))
        column[arms] = np.arange(len(arms))
        shown = np.zeros((len(self.starts), len(arms) + 1))
        np.add.at(shown, (self._step, column[self._rows["arm"]]), self._rows["shown"])
        shares: Floats = shown / np.maximum(shown.sum(axis=1, keepdims=True), 1)
        return shares

    def rates(self, arm: int) -> list[Point]:
        """By the campaign's goal. An ad with little traffic has few points, each of many steps."""
        is_own = self._rows["arm"] == arm
        rows, step, by_clicks = self._rows.where(is_own), self._step[is_own], self._goal == "clicks"
        shown, amounts, events = (
            np.bincount(step, column, len(self.starts))
            for column in (
                rows["shown"] * (1 if by_clicks else rows["tracked"]),
                rows[self._goal],
                rows["clicks" if by_clicks else "converted"],
            )
        )
        [used] = (shown > 0).nonzero()
        if not len(used):
            return []
        # Steps are joined by their shows. Going by their clicks would end each on a lucky run.
        points = min(max(events.sum(), 1) / _EVENTS_PER_POINT, _MOST_POINTS)
        firsts = _groups(shown[used], shown.sum() / points)
        shown, amounts = (np.add.reduceat(each[used], firsts) for each in (shown, amounts))
        times = self.starts[used[firsts]], np.maximum.reduceat(self.ends[used], firsts)
        columns = *times, shown.astype(np.int64), RATE_SCALES[self._goal] * amounts / shown
        return list(map(Point, *(column.tolist() for column in columns)))


def _groups(sizes: Ints | Floats, least: float) -> Ints:
    """Where each run of neighbours starts, if each run is to have about this size at least."""
    firsts: list[int] = []
    size = least
    for index, each in enumerate(sizes.tolist()):
        if size >= least:
            firsts.append(index)
            size = 0
        size += each
    return np.array(firsts[:-1] if size < least / 2 and len(firsts) > 1 else firsts, np.int64)
