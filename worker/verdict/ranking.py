"""Each ad's like-for-like rate, and how sure it is."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaincinv

from worker.core.table import Floats, Ints, Mask
from worker.model.beliefs import chances_of_best
from worker.model.evidence import Evidence
from worker.verdict.changes import latest_range, since_changes
from worker.verdict.confidence import Estimate
from worker.verdict.exact_fit import MADE_UP_CLICKS, ExactFit
from worker.verdict.goal import GoalView
from worker.verdict.pooling import Pooled
from worker.verdict.steadiness import part_of_daily_cycle, with_anchor
from worker.verdict.swings import Swings, unseen_variance
from worker.verdict.targeting import Untargeted

_FEWEST_MISSES = 0.1
# A starved ad may have had its shows within a few swings. They are taken to have come one after
# another, at no less than this part of an even share.
_PART_OF_EVEN_SHARE = 0.25


class Rates(NamedTuple):
    """An entry for each of the campaign's arms."""

    values: Floats
    variances: Floats
    """Of their logarithms."""


@dataclass(frozen=True)
class Ranking:
    """Arrays have an entry for each of the campaign's arms."""

    arms: Ints
    """Those that are modelled."""
    likely: Rates
    cautious: Rates
    """For claims. They take no steady total for granted, and allow for swings not ruled out."""
    compared: Mask
    """Which ads have met on like traffic, directly or through others."""
    clicks: Floats
    """The real ones that the rate rests on."""
    noise: Floats
    """How many real clicks tell as much as one would by chance alone."""
    latest: Floats
    """What `latest_range` gives."""
    changed_at: float = -math.inf
    """When an ad's rate last changed, in epoch seconds."""
    swings: Swings = field(default_factory=Swings)
    clicks_since_change: float = 0
    """The campaign's real ones, or all of them if there was no change."""

    @classmethod
    def of_nothing(cls, arms: Ints, count: int) -> Self:
        likely, cautious = (Rates(*np.ones((2, count))) for _ in range(2))
        rest = np.zeros(count, bool), np.zeros(count), np.ones(count), np.ones((2, count))
        return cls(arms, likely, cautious, *rest)

    def estimates(self, highest: float, view: GoalView) -> dict[int, Estimate]:
        """Of the ads that have been compared.

        A range also holds the ad's pooled range, which is higher if it was starved, and its latest
        rate.
        """
        [arms] = self.compared.nonzero()
        ends = [self.latest * self.likely.values]
        for rates, variances in (self.likely, self.pooled):
            clicks = 1 / (variances + view.unit_variance)
            ends.append(gammaincinv(clicks, [[0.025], [0.975]]) * rates / clicks)
        low, high = np.vstack(ends).min(axis=0), np.vstack(ends).max(axis=0) * view.headroom
        table = np.vstack([self.likely.values, low, high]).clip(0, highest)
        return dict(zip(arms.tolist(), map(Estimate._make, table.T[arms].tolist()), strict=True))

    def chances_of_best(self, active: Ints) -> Floats:
        chances = np.zeros(len(self.compared))
        if len(active):
            chances[active] = chances_of_best(*(each[active] for each in self.likely))
        return chances

    @cached_property
    def pooled(self) -> Rates:
        """Each is drawn towards the other ads' by as much as it is unsure."""
        moments = np.array(self.likely)
        if self.compared.any():
            moments[:, self.arms] = self._likely_posterior.moments()
        return Rates(*moments)

    @cached_property
    def likely_draws(self) -> Floats:
        """Draws × modelled arms, of the pooled rates."""
        return self._likely_posterior.draws()

    @property
    def cautious_draws(self) -> Floats:
        return self._posterior(self.cautious).draws()

    @cached_property
    def _likely_posterior(self) -> Pooled:
        return self._posterior(self.likely)

    def _posterior(self, rates: Rates) -> Pooled:
        """An ad that has not been compared gets the prior."""
        return Pooled.of(rates.values[self.arms], (self.compared / rates.variances)[self.arms])


def rank(view: GoalView, fair: Untargeted, arms: Ints, active: Ints) -> Ranking:
    """Of `arms`, from rows whose clicks must all be in. They are linked to the active ones."""
    ranking = Ranking.of_nothing(arms, len(view.tally.arms))
    if not len(active) or not fair.rows["clicks"].any():
        return ranking
    # With no delays in the tally, every show counts in full.
    whole = Evidence.of(replace(view.tally, timeline=fair.rows, counts=Counter()), arms)
    if not whole.clicks.any():
        # All the clicks belong to ads that were paused too long ago to be modelled.
        return ranking
    allowance = view.by_arm.of(arms)
    evidence, changed_at = since_changes(whole)
    fit = ExactFit(evidence)
    clicks, information = evidence.clicks.sum(axis=0), fit.information.sum(axis=0)
    best_known = int(np.where(np.isin(arms, active), information, -1).argmax())
    compared = fit.linked_to(best_known) & ~allowance.has_only_capped
    if compared.sum() < 2:
        return ranking

    # A show is clicked at most once, so high rates vary less than Poisson counts do.
    misses = np.maximum(1 - _rates(fit, evidence, compared), _FEWEST_MISSES)
    by_chance = allowance.with_misses(misses)
    traffic = whole.exposure.sum(axis=1) * view.clicks_per_show
    swings = Swings.of(fit, by_chance, traffic)
    since = float(traffic[whole.ends > changed_at].sum())
    shares = information / whole.clicks.sum() * compared.sum() / _PART_OF_EVEN_SHARE
    spans = np.minimum(shares, 1) * traffic.sum()

    noise, most_clicked = by_chance * allowance.design_effect, int((compared * clicks).argmax())
    further = fair.variances[arms] + allowance.capping_variance
    further += swings.daily_variance * part_of_daily_cycle(fit)
    anchored = ExactFit(with_anchor(fit, swings.steadiness))
    steady, loose = (
        each.own_variances(most_clicked)[: len(arms)] * noise + further for each in (anchored, fit)
    )
    likely = swings.likely(steady, spans)
    for rates, source, variances in (
        (ranking.likely, anchored, likely),
        (ranking.cautious, fit, swings.cautious(loose, spans) + unseen_variance(since)),
    ):
        rates.values[arms] = _rates(source, evidence, compared)
        rates.variances[arms] = np.where(compared, np.minimum(variances, 1 / MADE_UP_CLICKS), 1)
    ranking.compared[arms], ranking.clicks[arms] = compared, clicks
    ranking.noise[arms] = noise * likely / steady
    ranking.latest[:, arms] = latest_range(evidence, ranking.noise[arms])
    return replace(ranking, changed_at=changed_at, swings=swings, clicks_since_change=since)


def _rates(fit: ExactFit, evidence: Evidence, compared: Mask) -> Floats:
    """At the mean tide of the campaign. An ad that has not been compared is a typical one."""
    qualities = fit.qualities[: len(compared)]
    tide = (evidence.clicks / qualities)[:, compared].sum() / evidence.exposure[:, compared].sum()
    rates: Floats = tide * np.where(compared, qualities, 1)
    return rates
