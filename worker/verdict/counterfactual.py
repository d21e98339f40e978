"""What the same traffic would have earned with other choices, if the ads have certain rates."""

import numpy as np

from worker.core.table import Floats, Ints, Mask, Table


class Counterfactual:
    """Arrays go by stratum, and have a column for each of `arms`, which must be all in the rows.

    It leaves out impressions with an eligible list, of which the counts do not say what else could
    have been shown.
    """

    def __init__(self, rows: Table, arms: Ints) -> None:
        rows = rows.where((rows["restricted"] == 0) & (rows["shown"] > 0))
        starts, sizes = rows.periods()
        stratum, periods, _ = rows.strata(np.arange(len(starts)).repeat(sizes))
        self.shown: Floats = np.bincount(stratum, rows["shown"], len(periods)).astype(float)
        self.clicks: Floats = np.bincount(stratum, rows["clicks"], len(periods)).astype(float)
        self._exposure = np.zeros((len(periods), len(arms)))
        weights = rows.weighted_shows()
        np.add.at(self._exposure, (stratum, arms.searchsorted(rows["arm"])), weights)
        lineups, self._slots = np.zeros((2, len(periods)), np.int64)
        lineups[stratum], self._slots[stratum] = rows["lineup"], rows["slot"]
        self._ran = _that_ran(self._exposure > 0, periods, lineups)

    def of_even_split(self, rates: Floats, among_all: Floats) -> Floats:
        """The clicks for each row of rates. `among_all` has them as they are for any viewer."""
        even = among_all @ (self._ran / self._ran.sum(axis=1, keepdims=True)).T
        clicks: Floats = even / (rates @ self._exposure.T) @ (self.shown * self.clicks)
        return clicks

    def of_best_ads(self, rates: Floats) -> float:
        """The clicks with the best ad in the first slot, the next in the second, and so on."""
        ranks = np.clip(self._slots - 1, 0, len(rates) - 1)[:, None]
        best = np.take_along_axis(-np.sort(-rates * self._ran), ranks, axis=1)[:, 0]
        return float(best / (self._exposure @ rates) @ (self.shown * self.clicks))


def _that_ran(was_shown: Mask, periods: Ints, lineups: Ints) -> Mask:
    """A starved ad can go unshown for long, so it ran wherever its line-up did, once it had begun.

    Two line-ups can share a number, so an ad is not counted after its last spell under that number.
    """
    ran = np.logical_or.accumulate(was_shown)
    for lineup in np.unique(lineups[lineups > 0]).tolist():
        [strata] = (lineups == lineup).nonzero()
        is_first = np.diff(periods[strata], prepend=-2) > 1
        by_spell = np.logical_or.reduceat(was_shown[strata], is_first.nonzero()[0])
        ran[strata] &= np.logical_or.accumulate(by_spell[::-1])[::-1][is_first.cumsum() - 1]
    return ran
