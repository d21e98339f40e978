"""What the sizes of orders do to the uncertainty of revenue and of conversions.

A basket is all the orders of one show. Its size is their revenue, or their number.
"""

import numpy as np
from scipy.special import gammaincinv

from schemas.campaign import Goal
from worker.core.table import Floats, Mask, Table
from worker.verdict.confidence import Estimate

# The longer the tail, the further the next basket may lie beyond it. With this power of the tail's
# length, intervals hold where over half of the revenue comes from one order in 25.
_TAIL_POWER = 1 / 6


class Baskets:
    """The timeline has a row for each class of size, so a row's mean stands for its baskets."""

    def __init__(self, timeline: Table, measure: Goal, arms: int) -> None:
        rows = timeline.where((timeline["converted"] > 0) & (timeline[measure] > 0))
        self._rows, self._counts = rows, rows["converted"]
        self._sizes: Floats = rows[measure] / self._counts
        last = np.argsort(self._sizes)[-2:]
        two_largest = self._sizes[last].repeat(np.minimum(self._counts[last], 2))[-2:]
        # The very largest may be a mistake or a test, so it says nothing about the other ads.
        self._second_largest = float(two_largest[0]) if len(rows) else 0.0
        self._whole = np.minimum(self._sizes, self._second_largest)
        self._unseen = self._second_largest
        """How large a basket may be that any ad has yet to get."""
        if len(rows):
            usual = np.exp(np.average(np.log(self._sizes), weights=self._counts))
            self._unseen *= max(self._second_largest / usual, 1) ** _TAIL_POWER
        self._largest = np.full(arms, self._unseen)
        np.maximum.at(self._largest, rows["arm"], self._sizes)
        sums, squares = (self._sums("arm", arms, self._sizes**power) for power in (1, 2))
        self._variance_per_unit = np.divide(squares, sums, out=self._largest.copy(), where=sums > 0)

    def __len__(self) -> int:
        return int(self._counts.sum())

    def per_show(self, arm: int, total: int, shown: int, design_effect: float) -> Estimate | None:
        """Of some or all of an ad's shows, with the gamma interval of Fay and Feuer.

        A total looks most certain just when it lacks its rare large orders. So the upper end
        allows for one more large basket.
        """
        if shown <= 0 or total < 0 or not self._second_largest:
            return None
        largest = self._largest[arm] * design_effect
        variance = total * min(self._variance_per_unit[arm], total) * design_effect
        low = _gamma_quantile(total, variance, 0.025) if total else 0
        high = _gamma_quantile(total + largest, variance + largest**2, 0.975)
        return Estimate(total / shown, low / shown, high / shown)

    def dispersion(self, dimension: str, groups: int, caps: Floats) -> Floats:
        """How much noisier each group's capped total is than one of typical baskets.

        A group that lacks large baskets may only have been unlucky. So it is taken to vary at
        least as all do, scaled to the upper end of what its usual size may be.
        """
        capped = self._capped(caps)
        counts, sums, squares = (self._sums(dimension, groups, capped**n) for n in range(3))
        has_any, counts = counts > 0, np.maximum(counts, 1)
        own = squares / np.maximum(sums, 1) / (squares.sum() / sums.sum())
        logs = np.log(self._whole)
        usual = self._sums(dimension, groups, logs) / counts
        spread = np.average((logs - usual[self._rows[dimension]]) ** 2, weights=self._counts) ** 0.5
        scale = np.exp(usual + spread / np.sqrt(counts)) / np.average(np.exp(usual), weights=sums)
        dispersion: Floats = np.where(has_any, np.maximum(own, scale), 1)
        return dispersion

    def loading(self, caps: Floats) -> float:
        """The factor that gives back what the cap took, apart from the very largest basket."""
        return float(self._counts @ self._whole / (self._counts @ self._capped(caps)))

    def loading_variance(self, caps: Floats) -> float:
        """Of its logarithm. It rests on a few baskets, and on the one that may yet come."""
        squares = self._counts @ (self._whole - self._capped(caps)) ** 2
        squares += max(self._unseen - caps.max(), 0) ** 2
        return float(squares / (self._counts @ self._whole) ** 2)

    def headroom(self) -> float:
        """The factor by which one more large basket would raise the total."""
        return 1 + self._unseen / float(self._counts @ self._whole)

    def capping_variance(self, dimension: str, groups: int, caps: Floats) -> Floats:
        """Of each group's log total. One loading for all is unfair to a group that earned another.

        A 95% interval then just reaches the total that the group's own loading would give.
        """
        whole, capped = (
            self._sums(dimension, groups, each) for each in (self._whole, self._capped(caps))
        )
        usual = capped.sum() / len(self)
        variances: Floats = (
            np.log((whole / self.loading(caps) + usual) / (capped + usual)) / 2
        ) ** 2
        return variances

    def has_only_capped(self, dimension: str, groups: int, caps: Floats) -> Mask:
        """Per group. One large basket may be a mistake, or the first of its usual size."""
        is_capped = (self._sizes > self._capped(caps)).astype(float)
        capped, others = (self._sums(dimension, groups, x) for x in (is_capped, 1 - is_capped))
        has_only_capped: Mask = (capped > 0) & (others == 0)
        return has_only_capped

    def _capped(self, caps: Floats) -> Floats:
        return np.minimum(self._sizes, caps[self._rows["arm"]])

    def _sums(self, dimension: str, groups: int, each: Floats) -> Floats:
        return np.bincount(self._rows[dimension], self._counts * each, groups).astype(float)


def _gamma_quantile(mean: float, variance: float, share: float) -> float:
    return float(gammaincinv(mean**2 / variance, share) * variance / mean)
