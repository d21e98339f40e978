"""A tally as the model of clicks reads it, whatever the goal is.

Each basket counts as some clicks, in proportion to its orders or its revenue. The factor is the one
that makes their sums as noisy as real clicks are. So delays, changes, duels and audiences need no
second model.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from schemas.campaign import Goal
from worker.core.table import BASKET_MEASURES, LOG_UNIT, AnyTable, Floats, Ints, Mask, Pairs, Table
from worker.core.tally import Tally
from worker.model.pieces import converted, overview_of

_ABOUT_ORDERS = ("tracked", "basket", "conversions", "revenue", *BASKET_MEASURES)
# The largest baskets count only as much as the next one, so that one huge order decides nothing.
# Their number grows with the root of all baskets, and so becomes an ever smaller share.
_FEWEST_CAPPED, _CAPPED_PER_ROOT = 1, 0.3


class AsClicks(NamedTuple):
    tally: Tally
    """Its tables have only the shows that the goal could count for, and its clicks are the goal."""
    unit: float
    """How many conversions, or millionths of revenue, one of those clicks stands for."""
    caps: Floats
    """Per arm, the most that one basket counts for, in the same terms."""
    is_unpriced: Mask
    """Per arm, under the goal revenue: whether it has too few orders to tell their worth."""


def as_clicks(tally: Tally, goal: Goal) -> AsClicks:
    """The tally must be folded."""
    arms, overview = len(tally.arms), overview_of(tally)
    if goal == "clicks":
        if "tracked" in overview:
            tally = _converted(tally, lambda rows: rows.where(rows["basket"] == 0), lambda p: p)
        return AsClicks(tally, 1, np.ones(arms), np.zeros(arms, bool))

    worth = _Worth(_tracked(overview), goal, arms)
    timeline = worth.applied_to(overview)
    view = _converted(tally, worth.applied_to, _shares(timeline, goal, arms))
    view.counts = Counter(
        {
            ("delay", label): n
            for (name, label), n in tally.counts.items()
            if name == "conversion_delay"
        }
    )
    view.totals = {
        name: Counter(dict(zip(tally.arms, _per_arm(timeline, each, arms), strict=True)))
        for name, each in (("shown", "shown"), ("clicks", "converted"))
    }
    is_unpriced = (_per_arm(timeline, "paid", arms) <= _FEWEST_CAPPED) & (goal == "revenue")
    return AsClicks(view, worth.unit, worth.caps, is_unpriced)


class _Worth:
    """How many clicks a basket counts as."""

    def __init__(self, timeline: Table, goal: Goal, arms: int) -> None:
        self._goal = goal
        rows = timeline.where((timeline["converted"] > 0) & (timeline[goal] > 0))
        counts, sizes = rows["converted"], rows[goal] / rows["converted"]
        # An ad that sells dearer things than the others is capped by its own baskets.
        [shared] = _caps(sizes, counts, np.zeros(len(rows), np.int64), 1)
        self.caps = np.maximum(
            _caps(sizes, counts, rows["arm"], arms), shared or sizes.max(initial=0)
        )
        sizes = np.minimum(sizes, self.caps[rows["arm"]])
        self.unit = float(counts @ sizes**2 / (counts @ sizes)) if sizes.any() else 1.0

    def applied_to(self, rows: Table) -> Table:
        rows = _tracked(rows)
        # A duel's row has no revenue of its own, so it takes the mean of its ad's like baskets, or
        # failing that, of all the ads'.
        amounts, counts, basket = rows[self._goal], rows["converted"], rows["basket"]
        sizes = np.zeros(len(rows))
        if basket.any():
            by_arm = np.unique(rows["arm"] * (basket.max() + 1) + basket, return_inverse=True)[1]
            for group in (basket, by_arm, np.arange(len(rows))):
                found, total = (np.bincount(group, each)[group] for each in (counts, amounts))
                sizes = np.divide(total, found, out=sizes, where=found > 0)
        worth = np.minimum(sizes, self.caps[rows["arm"]]) / self.unit
        return rows.scaled(worth, "wins", "losses").replace(clicks=counts * worth)


def _caps(sizes: Floats, counts: Ints, group: Ints, groups: int) -> Floats:
    """Per group, the size of its largest basket that is not capped, or zero if it has none."""
    order = np.lexsort((-sizes, group))
    totals = np.bincount(group, counts, groups)
    capped = np.maximum(_CAPPED_PER_ROOT * np.sqrt(totals), _FEWEST_CAPPED)
    ranks = counts[order].cumsum().searchsorted(totals.cumsum() - totals + capped, side="right")
    return np.where(totals > capped, np.append(sizes[order], 0)[ranks], 0)


def _shares(timeline: Table, goal: Goal, arms: int) -> Callable[[Pairs], Pairs]:
    """Each ad's clicks are shared out among its baskets.

    Pairs cannot be capped, so a basket's share goes by its logarithm: one that is a tenth above the
    ad's usual size gets a tenth more.
    """
    baskets = "paid" if goal == "revenue" else "converted"
    counts = np.maximum(_per_arm(timeline, baskets, arms), 1)
    usual, clicks = (_per_arm(timeline, each, arms) / counts for each in ("log_revenue", "clicks"))

    def shared_out(pairs: Pairs) -> Pairs:
        pairs = _tracked(pairs)
        arm, shares = pairs["arm"], pairs[baskets]
        if goal == "revenue":
            shares = shares + (pairs["log_revenue"] - usual[arm] * shares) / LOG_UNIT
        return pairs.replace(clicks=shares * clicks[arm])

    return shared_out


def _tracked(rows: AnyTable) -> AnyTable:
    return rows.where(rows["tracked"] == 1)


def _per_arm(rows: Table, measure: str, arms: int) -> Floats:
    return np.bincount(rows["arm"], rows[measure], arms).astype(float)


def _converted(
    tally: Tally, rows: Callable[[Table], Table], pairs: Callable[[Pairs], Pairs]
) -> Tally:
    view = converted(
        tally,
        lambda each: rows(each).without(*_ABOUT_ORDERS),
        lambda each: pairs(each).without(*_ABOUT_ORDERS),
    )
    view.cohorts = rows(tally.cohorts).without(*_ABOUT_ORDERS).summed()
    return view
