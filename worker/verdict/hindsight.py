"""A campaign's whole past under the model: its lift with no holdout, and what testing has cost.

An ad has one rate only between two changes, so the past is cut into stretches at those.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from worker.core.claims import Lift
from worker.core.table import Floats, Ints
from worker.verdict.counterfactual import Counterfactual
from worker.verdict.lift import WIDEST_REACH
from worker.verdict.pooling import Pooled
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
        self._stretches = list(_stretches(verdict, self._arms))
        self._clicks = float(sum(each.other.clicks.sum() for each in self._stretches))

    def lift(self) -> Lift | None:
        if not self._clicks:
            return None
        # The caution of a claim draws a lift towards zero, so the likeliest one goes without it.
        likely, cautious = (self._lifts(for_claim) for for_claim in (False, True))
        low, high = np.quantile(cautious, [_TAIL, 1 - _TAIL]).tolist()
        value = float(np.clip(np.median(likely), low, high))
        is_telling = low > 0 or 1 + high < (1 + low) * math.exp(2 * WIDEST_REACH)
        earned = self._clicks * self._verdict.view.unit
        return Lift(value, low, high, earned, is_from_holdout=False) if is_telling else None

    def _lifts(self, for_claim: bool) -> Floats:
        rng = np.random.default_rng(0)
        even = np.sum([self._even_split(each, for_claim, rng) for each in self._stretches], axis=0)
        lifts: Floats = self._clicks / even - 1
        return lifts

    def _even_split(self, stretch: _Stretch, for_claim: bool, rng: np.random.Generator) -> Floats:
        """Draws of its clicks."""
        (ranking, other), arms = stretch, self._arms
        rates, variances = ranking.rates, ranking.variances
        if for_claim:
            rates = ranking.claim_rates
            variances = ranking.claim_variances + (ranking.swing / 2) ** 2
        rates = Pooled.of(rates[arms], (ranking.compared / variances)[arms]).draws(rng)
        # An ad's rate among all viewers is less sure than that among the viewers whom it had.
        spreads = np.sqrt(self._verdict.fair.variances[arms])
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
            rates = ranking.pooled_rates
            by_viewer = tastes.gain_of_targeting(rates[tastes.arms]) if tastes else 1
            best += other.of_best_ads(rates[self._arms]) * by_viewer
        return max(best - self._clicks, 0) * self._verdict.view.unit


def _stretches(verdict: Verdict, arms: Ints) -> Iterator[_Stretch]:
    """The latest first. Those in which no two ads were compared are left out."""
    rows, ranking = verdict.fair.rows, verdict.ranking
    # The verdict's own ranking lacks the ads that were removed, or paused long ago.
    tally, allowance = replace(verdict.view.tally, removed=frozenset()), verdict.allowance
    if not ranking.compared[arms].all():
        ranking = rank(tally, rows, arms, verdict.fair.variances, allowance)
    while ranking.compared[arms].any():
        other = Counterfactual(rows.where(rows["second"] >= ranking.changed_at), arms)
        if other.clicks.any():
            yield _Stretch(ranking, other)
        earlier = rows["second"] < ranking.changed_at
        if earlier.all():
            return
        rows = rows.where(earlier)
        ranking = rank(tally, rows, arms, verdict.fair.variances, allowance)
