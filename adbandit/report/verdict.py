"""All that a report concludes from a tally. docs/verdicts-method.md gives the method."""

from typing import NamedTuple, Self

import numpy as np

from adbandit.report.currencies import mixed_currencies, without_revenue
from adbandit.report.estimates import Estimate
from adbandit.report.goal import GoalView
from adbandit.report.horizon import horizon_seconds, old_enough
from adbandit.report.lift import lift
from adbandit.report.ranking import Ranking, rank
from adbandit.report.targeting import Obstacle, Untargeted, targeted_periods, untargeted
from adbandit.report.tastes import Tastes
from schemas.campaign import Campaign
from worker.core.chances import Scope
from worker.core.table import Floats, Ints, Table
from worker.core.tally import Tally
from worker.policies.adaptive.evidence import modelled_arms
from worker.policies.adaptive.positions import position_worth

# Unchecked weights can be out by half, which is enough to give the wrong ad a chance of 90%.
_SURE_ENOUGH_UNCHECKED = 0.99


class Verdict(NamedTuple):
    """Its clicks stand for the campaign's goal."""

    active: Ints
    tally: Tally
    """What the tastes were found from."""
    unit: float
    """How many conversions, or millionths of revenue, one click stands for."""
    unit_variance: float
    """Of its logarithm. All ads share it, so it widens their intervals and decides nothing."""
    worth: Floats
    """Of each position, by a table's `slot`."""
    horizon: float
    """In seconds. Younger shows are not judged."""
    judged: Table
    tastes: Tastes | None
    extrapolation: Floats
    """Per arm, the variance in its log rate that comes of viewers whom it seldom had."""
    obstacle: Obstacle | None
    """Why the targeted shows are left out, if they are."""
    is_unchecked: bool
    """The targeting has shifted, and no holdout tells whether it was undone rightly."""
    unpriced: Ints
    """The active arms whose only baskets are so large that they were capped."""
    ranking: Ranking
    chances: Floats
    """Per arm, that it is the best of the active ones."""
    lift: Estimate | None
    has_mixed_currencies: bool
    """Then it is judged as if there were no revenue."""

    @classmethod
    def of(cls, campaign: Campaign, tally: Tally) -> Self:
        """The campaign is as it runs now, which `Campaign.at` gives. The tally must be folded."""
        if is_mixed := campaign.goal == "revenue" and bool(mixed_currencies(campaign, tally)):
            tally = without_revenue(tally)
        scope, worth = Scope.of(campaign), position_worth(tally.timeline)
        active, view = scope.active, GoalView(tally, campaign.goal, worth)
        window = max(campaign.window, campaign.conversion_ms * (campaign.goal != "clicks"))
        horizon = horizon_seconds(view.tally, active, window)
        judged, allowance = old_enough(view.tally, horizon), view.allowance("arm")
        seen = view.for_audiences(allowance.design_effect)
        tastes = Tastes.of(seen, modelled_arms(seen, active), scope.attributes)
        targeted = targeted_periods(view.tally, campaign.policy)
        fair = Untargeted(view.by_worth(judged), np.zeros(len(tally.arms)))
        if tastes and len(targeted) and judged["clicks"].any():
            fair = untargeted(seen, fair.rows, targeted, tastes)
        ranking = rank(view.tally, fair.rows, active, fair.variances, allowance)
        return cls(
            active=active,
            tally=seen,
            unit=view.unit,
            unit_variance=view.unit_variance,
            worth=worth,
            horizon=horizon,
            judged=judged,
            tastes=tastes,
            extrapolation=fair.variances,
            obstacle=fair.obstacle,
            is_unchecked=fair.is_unchecked,
            unpriced=active[allowance.has_only_capped[active]],
            ranking=ranking,
            chances=ranking.chances_of_best(active),
            lift=lift(judged, targeted, ranking.noise, view.allowance("holdout")),
            has_mixed_currencies=is_mixed,
        )

    @property
    def winner(self) -> int | None:
        return self.ranking.leader if self.ranking.has_won else None

    @property
    def leader(self) -> int | None:
        """Of two or more active ads that have been compared, the likeliest to be best."""
        compared = self.active[self.ranking.compared[self.active]]
        if self.ranking.has_won or len(compared) < 2:
            return self.winner
        leader = int(compared[np.argmax(self.chances[compared])])
        return (
            None if self.is_unchecked and self.chances[leader] < _SURE_ENOUGH_UNCHECKED else leader
        )

    @property
    def uncompared(self) -> Ints:
        """The active arms that have no like-for-like rate."""
        return self.active[~self.ranking.compared[self.active]]
