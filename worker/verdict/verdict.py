"""Which ad is best, from a tally and the claims that it already has."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from schemas.campaign import Campaign
from worker.core.claims import Claims
from worker.core.context import Attributes
from worker.core.table import Floats, Ints, Table
from worker.core.tally import Tally
from worker.model.evidence import modelled_arms
from worker.model.tastes import Tastes
from worker.verdict.contest import TIE_MARGIN, Contest
from worker.verdict.currencies import mixed_currencies, without_revenue
from worker.verdict.goal import GoalView
from worker.verdict.horizon import horizon_seconds, old_enough
from worker.verdict.ranking import Ranking, rank
from worker.verdict.standing import contenders, leader_of, with_standing
from worker.verdict.swings import unseen_variance
from worker.verdict.targeting import Untargeted, targeted_periods, untargeted

# Unchecked weights can be out by half, which is enough to give the wrong ad a chance of 90%.
_SURE_ENOUGH_UNCHECKED = 0.99


@dataclass(frozen=True)
class Verdict:
    """Its clicks stand for the campaign's goal."""

    active: Ints
    view: GoalView
    tally: Tally
    """What the tastes were found from."""
    horizon: float
    """In seconds. Younger shows are not judged."""
    judged: Table
    tastes: Tastes | None
    fair: Untargeted
    """The judged rows as the ranking reads them."""
    contest: Contest
    claims: Claims
    has_mixed_currencies: bool
    """Then it is judged as if there were no revenue."""

    @classmethod
    def of(cls, campaign: Campaign, tally: Tally) -> Self:
        """The campaign is as it runs now, which `Campaign.at` gives. The tally must be folded."""
        goal, active = campaign.goal, np.array(campaign.active, np.int64)
        is_mixed = goal == "revenue" and bool(mixed_currencies(campaign, tally))
        before = tally.claims if tally.claims.goal == goal and not is_mixed else Claims(goal=goal)
        view = GoalView(without_revenue(tally) if is_mixed else tally, goal)
        window = max(campaign.window, campaign.conversion_ms * (goal != "clicks"))
        horizon = horizon_seconds(view.tally, active, window)
        judged, arms = old_enough(view.tally, horizon), modelled_arms(view.tally, active)
        seen = view.for_audiences()
        tastes = Tastes.of(seen, arms, Attributes(campaign.context))
        targeted = targeted_periods(view.tally, campaign.policy)
        fair = Untargeted(view.by_worth(judged), np.zeros(len(tally.arms)))
        if tastes and len(targeted) and judged["clicks"].any():
            fair = untargeted(seen, fair.rows, targeted, tastes)
        contest = Contest.of(campaign, rank(view, fair, arms, active))
        # A campaign that has ended keeps its winner.
        claims = with_standing(before, contest, active, tally.folded_at) if len(active) else before
        return cls(active, view, seen, horizon, judged, tastes, fair, contest, claims, is_mixed)

    @property
    def ranking(self) -> Ranking:
        return self.contest.ranking

    @property
    def is_young(self) -> bool:
        """So young that one swing may explain any but a large lead."""
        clicks = self.ranking.clicks_since_change
        return bool(clicks and unseen_variance(clicks) > TIE_MARGIN**2)

    @property
    def contenders(self) -> Ints:
        return contenders(self.claims, self.active)

    @cached_property
    def chances(self) -> Floats:
        """Per arm, that it is the best of the active ones."""
        return self.ranking.chances_of_best(self.active)

    @cached_property
    def leader(self) -> int | None:
        """The winner, or else the best by estimate of two or more ads that have been compared."""
        if self.claims.winner is not None or self.ranking.compared[self.active].sum() < 2:
            return self.claims.winner
        leader = leader_of(self.ranking, self.contenders)
        if leader is not None and self.fair.is_unchecked:
            is_sure = self.chances[leader] > _SURE_ENOUGH_UNCHECKED
            return leader if is_sure else None
        return leader

    @property
    def unpriced(self) -> Ints:
        """The active arms whose only baskets are so large that they were capped."""
        return self.active[self.view.by_arm.has_only_capped[self.active]]

    @property
    def uncompared(self) -> Ints:
        """The active arms that have no like-for-like rate."""
        return self.active[~self.ranking.compared[self.active]]
