"""What the same traffic would have earned with other choices, if the ads have certain rates."""

import numpy as np

from worker.core.model import UNIT_WEIGHT
from worker.core.table import Floats, Ints, Table


class Counterfactual:
    """Arrays go by stratum, and have a column for each of `arms`.

    It leaves out impressions with an eligible list, of which the counts do not say what else could
    have been shown, and the strata in which other ads ran.
    """

    def __init__(self, rows: Table, arms: Ints, active: Ints, lineup: int) -> None:
        rows = rows.where((rows["restricted"] == 0) & (rows["shown"] > 0))
        starts, sizes = rows.periods()
        stratum, periods, _ = rows.strata(np.arange(len(starts)).repeat(sizes))
        column = np.where(np.isin(rows["arm"], arms), arms.searchsorted(rows["arm"]), len(arms))
        exposure = np.zeros((len(periods), len(arms) + 1))
        weights = rows["shown"] + rows["extra_weight"] / UNIT_WEIGHT
        np.add.at(exposure, (stratum, column), weights)
        lineups, slots = np.zeros((2, len(periods)), np.int64)
        lineups[stratum], slots[stratum] = rows["lineup"], rows["slot"]

        # A starved ad can go unshown for long, so it ran between its first show and its last.
        ran = np.zeros(exposure.shape, bool)
        for each in np.unique(lineups).tolist():
            seen, runs_on = exposure[lineups == each] > 0, np.isin([*arms, -1], active)
            later = np.logical_or.accumulate(seen[::-1])[::-1] | (runs_on & (each == lineup))
            ran[lineups == each] = np.logical_or.accumulate(seen) & later

        kept = ~ran[:, -1] & exposure.any(axis=1)
        self._exposure, self._ran, self._slots = exposure[kept, :-1], ran[kept, :-1], slots[kept]
        self.shown: Floats = np.bincount(stratum, rows["shown"], len(periods))[kept].astype(float)
        self.clicks: Floats = np.bincount(stratum, rows["clicks"], len(periods))[kept].astype(float)

    def of_even_split(self, rates: Floats, among_all: Floats) -> Floats:
        """The clicks for each row of rates. `among_all` has them as they are for any viewer."""
        even = among_all @ (self._ran / self._ran.sum(axis=1, keepdims=True)).T
        clicks: Floats = even / (rates @ self._exposure.T) @ (self.shown * self.clicks)
        return clicks

    def of_best_ads(self, rates: Floats) -> float:
        """The clicks with the best ad in the first slot, the next in the second, and so on."""
        places = np.clip(self._slots - 1, 0, len(rates) - 1)[:, None]
        best = np.take_along_axis(-np.sort(-rates * self._ran), places, axis=1)[:, 0]
        return float(best / (self._exposure @ rates) @ (self.shown * self.clicks))
