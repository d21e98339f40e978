"""What a campaign has gained over an even split, what is left to gain, and what testing cost."""

import math
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from schemas.campaign import Campaign
from worker.core.claims import Claims, Lift
from worker.core.table import Floats
from worker.verdict.counterfactual import Counterfactual
from worker.verdict.lift import WIDEST_REACH, holdout_lift
from worker.verdict.pooling import Pooled
from worker.verdict.verdict import Verdict

# With more of its shows left out than this, a figure would not be about the campaign.
_MOST_LEFT_OUT = 0.5
# The range of a lift with no holdout leaves out this much of the posterior at each end. That is
# little, since the range is looked at again and again, and rests on a prior.
_TAIL = 0.005
# No other ad is better than the leader by more than `most_to_gain`, with this chance.
_SURE = 0.99

NoRange = Literal["eligible_lists", "targeting"]


class Gains(NamedTuple):
    """Amounts are in clicks, conversions or millionths of revenue."""

    lift: Lift | None
    is_from_holdout: bool
    no_range: NoRange | None
    """Why there can be no lift without a holdout, however long the campaign runs."""
    most_to_gain: float | None
    """How much better than the leader another running ad may still be."""
    cost: float | None
    """What showing other ads than the best has cost."""
    claims: Claims
    """Those of the verdict, and that of the lift."""

    @classmethod
    def of(cls, campaign: Campaign, verdict: Verdict) -> Self:
        model, no_range = _Model(campaign, verdict), _why_no_range(verdict)
        has_holdout = bool(campaign.holdout or verdict.judged["holdout"].any())
        if has_holdout:
            lift = _from_holdout(verdict)
        else:
            lift = None if no_range or campaign.policy == "uniform" else model.lift()
        claims, lift = _with_lift(verdict, lift, is_partial=not has_holdout and model.is_partial)
        cost = model.cost() if campaign.prove and not no_range else None
        return cls(lift, has_holdout, no_range, model.most_to_gain(), cost, claims)


class _Model:
    """What follows from the ads' pooled rates. Arrays have a column for each of `_arms`."""

    def __init__(self, campaign: Campaign, verdict: Verdict) -> None:
        self._verdict, ranking, rows = verdict, verdict.ranking, verdict.fair.rows
        self._arms = np.union1d(np.flatnonzero(ranking.compared), verdict.active)
        since_change = rows.where((rows["second"] >= ranking.changed_at) & ranking.compared.any())
        self._other = Counterfactual(since_change, self._arms, verdict.active, campaign.lineup)
        self.is_partial = self._other.shown.sum() < rows["shown"] @ (1 - rows["restricted"]) - 1
        """Whether it leaves out early shows, from before a change or of ads that are gone."""
        self._rng = np.random.default_rng(0)

    @cached_property
    def _draws(self) -> Floats:
        ranking = self._verdict.ranking
        variances = ranking.claim_variances + (ranking.swing / 2) ** 2
        rates, clicks = ranking.claim_rates, ranking.compared / variances
        return Pooled.of(rates[self._arms], clicks[self._arms]).draws(self._rng)

    def lift(self) -> Lift | None:
        if not (clicks := float(self._other.clicks.sum())):
            return None
        # An ad's rate among all viewers is less sure than that among the viewers whom it had.
        draws, spreads = self._draws, np.sqrt(self._verdict.fair.variances[self._arms])
        among_all = draws * np.exp(spreads * self._rng.standard_normal(draws.shape))
        lifts = clicks / self._other.of_even_split(draws, among_all) - 1
        low, value, high = np.quantile(lifts, [_TAIL, 0.5, 1 - _TAIL]).tolist()
        is_telling = low > 0 or 1 + high < (1 + low) * math.exp(2 * WIDEST_REACH)
        return Lift(value, low, high, clicks * self._verdict.view.unit) if is_telling else None

    def most_to_gain(self) -> float | None:
        if (leader := self._verdict.leader) is None:
            return None
        # A beaten ad is proven worse, although its draws may now and then say otherwise.
        if len(contenders := self._verdict.contenders) < 2:
            return 0
        best = self._draws[:, self._arms.searchsorted(contenders)].max(axis=1)
        ratios = best / self._draws[:, self._arms.searchsorted(leader)]
        return float(np.quantile(ratios, _SURE) - 1)

    def cost(self) -> float | None:
        if not (clicks := float(self._other.clicks.sum())):
            return None
        verdict, rates = self._verdict, self._verdict.ranking.pooled_rates
        best = self._other.of_best_ads(rates[self._arms])
        if tastes := verdict.tastes:
            is_running = np.isin(tastes.arms, verdict.active)
            best *= tastes.gain_of_targeting(rates[tastes.arms] * is_running)
        return max(best - clicks, 0) * verdict.view.unit


def _why_no_range(verdict: Verdict) -> NoRange | None:
    shown = verdict.judged["shown"]
    if shown @ verdict.judged["restricted"] > _MOST_LEFT_OUT * shown.sum():
        return "eligible_lists"
    return "targeting" if verdict.fair.obstacle or verdict.fair.is_unchecked else None


def _from_holdout(verdict: Verdict) -> Lift | None:
    rows, trust = verdict.judged, verdict.ranking.trust
    if not (found := holdout_lift(rows, verdict.view.allowance("holdout"), trust)):
        return None
    measured = np.isin(rows["second"], rows["second"][rows["holdout"] > 0], kind="sort")
    clicks = float(rows["clicks"] @ (measured & (rows["holdout"] == 0)))
    return Lift(*found, earned=clicks * verdict.view.unit)


def _with_lift(
    verdict: Verdict, found: Lift | None, is_partial: bool
) -> tuple[Claims, Lift | None]:
    """The claims, and the lift to report. A proven one keeps its lower end above zero."""
    claims, proven = verdict.claims, verdict.claims.lift
    if found and found.low > 0:
        return claims.model_copy(update={"lift": found, "lift_withdrawn_at": None}), found
    if not proven:
        return claims, found
    if found and found.value > proven.low:
        return claims, found._replace(low=proven.low)
    # A lift over other shows contradicts nothing. Nor does a vaguer one that allows for the gain.
    is_vaguer = found and found.high > max(proven.low, found.low + proven.high - proven.low)
    if not found or is_partial or is_vaguer:
        return claims, proven
    withdrawal = {"lift": None, "lift_withdrawn_at": verdict.tally.folded_at}
    return claims.model_copy(update=withdrawal), found
