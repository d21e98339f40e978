"""Each ad's like-for-like rate, and how sure it is."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import gammaincinv

from worker.core.table import Floats, Ints, Mask, Table
from worker.core.tally import Tally
from worker.model.beliefs import Beliefs
from worker.model.evidence import Evidence, modelled_arms
from worker.verdict.changes import latest_range, since_changes
from worker.verdict.confidence import RISK, Estimate, critical_z
from worker.verdict.dispersion import Dispersion, unseen_swing
from worker.verdict.exact_fit import MADE_UP_CLICKS, ExactFit
from worker.verdict.goal import Allowance, GoalView
from worker.verdict.pooling import Pooled
from worker.verdict.steadiness import with_anchor

# The start of a change is picked from among many periods and ads, for looking the most like one.
_RISK_AFTER_CHANGE = RISK / 100
# The test is most sensitive to rates that differ by about this, in logarithms.
_EFFECT = 0.25
_LEAST_DISPERSION = 0.1


@dataclass(frozen=True)
class Ranking:
    """Arrays have an entry for each of the campaign's arms. Variances are those of log rates."""

    rates: Floats
    variances: Floats
    claim_rates: Floats
    claim_variances: Floats
    """A claim takes no steady traffic for granted, and allows for how little it knows of noise."""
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
    swing: float = 0
    """What `unseen_swing` gives."""

    @classmethod
    def of_nothing(cls, arms: int) -> Self:
        rates, variances, claim_rates, claim_variances, noise = np.ones((5, arms))
        rest = np.zeros(arms, bool), np.zeros(arms), noise, np.ones((2, arms))
        return cls(rates, variances, claim_rates, claim_variances, *rest)

    def estimates(self, highest: float, view: GoalView) -> dict[int, Estimate]:
        """Of the ads that have been compared.

        A range also holds the ad's pooled range, which is higher if it was starved, and its latest
        rate.
        """
        [arms] = self.compared.nonzero()
        ends = [self.latest * self.rates]
        for rates, variances in ((self.rates, self.variances), self._pooled):
            clicks = 1 / (variances + view.unit_variance)
            ends.append(gammaincinv(clicks, [[0.025], [0.975]]) * rates / clicks)
        low, high = np.vstack(ends).min(axis=0), np.vstack(ends).max(axis=0) * view.headroom
        table = np.vstack([self.rates, low, high]).clip(0, highest)
        return dict(zip(arms.tolist(), map(Estimate._make, table.T[arms].tolist()), strict=True))

    def chances_of_best(self, active: Ints) -> Floats:
        chances = np.zeros(len(self.rates))
        if len(active):
            chances[active] = Beliefs.chances_from(self.rates[active], self.variances[active])
        return chances

    @property
    def pooled_rates(self) -> Floats:
        """Each is drawn towards the other ads' by as much as it is unsure."""
        rates: Floats = self._pooled[0]
        return rates

    @cached_property
    def _pooled(self) -> Floats:
        moments, [arms] = np.array([self.rates, self.variances]), self.compared.nonzero()
        if len(arms):
            moments[:, arms] = Pooled.of(self.rates[arms], 1 / self.variances[arms]).moments()
        return moments

    def beaten_by(self, arm: int) -> Mask:
        """By the likelihood ratio of two Poisson counts, which stays honest at few clicks."""
        rates, clicks = self.claim_rates.copy(), 1 / self.claim_variances
        rates[arm] /= math.exp(self.swing)
        exposure = clicks / rates
        shared = (clicks + clicks[arm]) / (exposure + exposure[arm])
        deviance = 2 * (clicks * np.log(rates / shared) + clicks[arm] * np.log(rates[arm] / shared))
        variance = (1 / exposure + 1 / exposure[arm]) / shared
        beaten: Mask = (deviance > self.needed_z(variance) ** 2) & (rates < rates[arm])
        return beaten & self.compared

    def needed_z(self, variance: Floats) -> Floats:
        risk = RISK if self.changed_at == -math.inf else _RISK_AFTER_CHANGE
        return critical_z(variance, _EFFECT, risk)


def rank(
    tally: Tally,
    rows: Table,
    active: Ints,
    extrapolation: Floats,
    allowance: Allowance | None = None,
) -> Ranking:
    """From some rows of a folded tally's timeline, whose clicks must all be in.

    `extrapolation` is a further variance of each arm's log rate.
    """
    ranking = Ranking.of_nothing(len(tally.arms))
    if not len(active) or not rows["clicks"].any():
        return ranking
    arms = modelled_arms(tally, active)
    # With no delays in the tally, every show counts in full.
    whole = Evidence.of(replace(tally, timeline=rows, counts=Counter()), arms)
    if not whole.clicks.any():
        # All the clicks belong to ads that were paused too long ago to be modelled.
        return ranking
    allowance = (allowance or Allowance.none(len(tally.arms))).of(arms)
    evidence, doubt, changed_at = since_changes(whole)
    fit = ExactFit(evidence)
    clicks, information = evidence.clicks.sum(axis=0), fit.information.sum(axis=0)
    best_known = int(np.where(np.isin(arms, active), information, -1).argmax())
    compared = fit.linked_to(best_known) & ~allowance.has_only_capped
    if compared.sum() < 2:
        return ranking

    # A show is clicked at most once, so high rates vary less than Poisson counts do.
    misses = np.maximum(1 - _rates(fit.qualities, evidence, compared), _LEAST_DISPERSION)
    by_chance = allowance.with_misses(misses)
    whole_fit = fit if evidence is whole else ExactFit(whole)
    dispersion = Dispersion.between_ads(whole_fit, by_chance, changed_at)
    noise, most_clicked = by_chance * allowance.design_effect, int((compared * clicks).argmax())
    further = doubt + extrapolation[arms] + allowance.capping_variance

    def estimated(fit: ExactFit, factor: float) -> tuple[Floats, Floats]:
        own = fit.own_variances(most_clicked)[: len(arms)] * noise * factor
        variances = np.where(compared, np.minimum(own + further, 1 / MADE_UP_CLICKS), 1)
        return _rates(fit.qualities[: len(arms)], evidence, compared), variances

    anchored = ExactFit(with_anchor(fit, by_chance))
    ranking.rates[arms], ranking.variances[arms] = estimated(anchored, dispersion.for_ranges)
    ranking.claim_rates[arms], ranking.claim_variances[arms] = estimated(fit, dispersion.for_claims)
    ranking.compared[arms], ranking.clicks[arms] = compared, clicks
    ranking.noise[arms] = noise * dispersion.for_ranges
    ranking.latest[:, arms] = latest_range(evidence, ranking.noise[arms])
    per_click = max(tally.totals["clicks"].total() / tally.timeline["clicks"].sum(), 1)
    swing = unseen_swing(whole, changed_at, per_click)
    return replace(ranking, changed_at=changed_at, swing=swing)


def _rates(qualities: Floats, evidence: Evidence, compared: Mask) -> Floats:
    """At the mean level of the campaign. An ad that has not been compared is a typical one."""
    level = (evidence.clicks / qualities)[:, compared].sum() / evidence.exposure[:, compared].sum()
    rates: Floats = level * np.where(compared, qualities, 1)
    return rates
