"""A campaign's whole past under the model: its lift with no holdout, and what testing has cost.

An ad has one rate only between two changes, so the past is cut into stretches at those.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from worker.core.claims import Lift
from worker.core.table import Floats, Ints
from worker.verdict.counterfactual import Counterfactual
from worker.verdict.lift import WIDEST_REACH
from worker.verdict.ranking import Ranking, rank
from worker.verdict.verdict import Verdict

# The range of a lift leaves out this much of the posterior at each end. That is little, since the
# range is looked at again and again, and rests on a prior.
_TAIL = 0.01


class _Stretch(NamedTuple):
    ranking: Ranking
    other: Counterfactual


class Hindsight:
    def __init__(self, verdict: Verdict) -> None:
        rows = verdict.fair.rows
        self._verdict, self._arms = verdict, np.unique(rows["arm"][rows["shown"] > 0])

    @cached_property
    def _stretches(self) -> list[_Stretch]:
        return list(_stretches(self._verdict, self._arms))

    @property
    def _clicks(self) -> float:
        return float(sum(each.other.clicks.sum() for each in self._stretches))

    def lift(self) -> Lift | None:
        if not self._clicks:
            return None
        # The caution of a claim draws a lift towards zero, so the likeliest one goes without it.
        likely = self._lifts(lambda ranking: ranking.likely_draws)
        cautious = self._lifts(lambda ranking: ranking.cautious_draws)
        low, high = np.quantile(cautious, [_TAIL, 1 - _TAIL]).tolist()
        value = float(np.clip(np.median(likely), low, high))
        is_telling = low > 0 or 1 + high < (1 + low) * math.exp(2 * WIDEST_REACH)
        earned = self._clicks * self._verdict.view.unit
        return Lift(value, low, high, earned, is_from_holdout=False) if is_telling else None

    def _lifts(self, draws_of: Callable[[Ranking], Floats]) -> Floats:
        rng = np.random.default_rng(1)
        even = [
            self._even_split(draws_of(ranking), other, rng) for ranking, other in self._stretches
        ]
        lifts: Floats = self._clicks / np.sum(even, axis=0) - 1
        return lifts

    def _even_split(self, rates: Floats, other: Counterfactual, rng: np.random.Generator) -> Floats:
        """Its clicks, for each row of rates."""
        # An ad's rate among all viewers is less sure than that among the viewers whom it had.
        spreads = np.sqrt(self._verdict.fair.variances[self._arms])
        among_all = rates * np.exp(spreads * rng.standard_normal(rates.shape))
        # Even an even split shows some ads more than others, and that luck is no gain.
        luck = rates.std(axis=1) / rates.mean(axis=1) / math.sqrt(other.shown.sum())
        even: Floats = other.of_even_split(rates, among_all) * np.exp(rng.normal(0, luck))
        return even

    def cost(self) -> float | None:
        """Of showing other ads than the best, in the goal's own unit."""
        if not self._clicks:
            return None
        best, tastes = 0.0, self._verdict.tastes
        for ranking, other in self._stretches:
            rates = ranking.pooled.values
            by_viewer = tastes.gain_of_targeting(rates[tastes.arms]) if tastes else 1
            best += other.of_best_ads(rates[self._arms]) * by_viewer
        return max(best - self._clicks, 0) * self._verdict.view.unit


def _stretches(verdict: Verdict, arms: Ints) -> Iterator[_Stretch]:
    """The latest first. Those in which no two ads were compared are left out."""
    fair, ranking = verdict.fair, verdict.ranking
    # The verdict's own ranking lacks ads that were removed, and has those yet to be shown.
    if not np.array_equal(ranking.arms, arms):
        ranking = rank(verdict.view, fair, arms, arms)
    while ranking.compared[arms].any():
        is_earlier = fair.rows["second"] < ranking.changed_at
        other = Counterfactual(fair.rows.where(~is_earlier), arms)
        if other.clicks.any():
            yield _Stretch(ranking, other)
        if is_earlier.all():
            return
        fair = fair._replace(rows=fair.rows.where(is_earlier))
        ranking = rank(verdict.view, fair, arms, arms)
