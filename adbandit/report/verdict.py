"""All that a report concludes from a tally. docs/verdicts.md gives the method."""

from typing import NamedTuple, Self

import numpy as np

from adbandit.report.estimates import Estimate
from adbandit.report.horizon import horizon_seconds, old_enough
from adbandit.report.lift import lift
from adbandit.report.ranking import Ranking, rank
from adbandit.report.targeting import Obstacle, targeted_periods, untargeted
from adbandit.report.tastes import Tastes
from schemas.campaign import Campaign
from worker.core.sampler import Scope
from worker.core.table import Floats, Ints, Table
from worker.core.tally import Tally
from worker.policies.adaptive.evidence import modelled_arms


class Verdict(NamedTuple):
    active: Ints
    horizon: float
    """In seconds. Younger shows are not judged."""
    judged: Table
    tastes: Tastes | None
    extrapolation: Floats
    """Per arm, the variance in its log rate that comes of viewers whom it seldom had."""
    obstacle: Obstacle | None
    """Why the targeted shows are left out, if they are."""
    ranking: Ranking
    chances: Floats
    """Per arm, that it is the best of the active ones."""
    lift: Estimate | None

    @classmethod
    def of(cls, campaign: Campaign, tally: Tally) -> Self:
        """The tally must be folded."""
        active, attributes, *_ = Scope.of(campaign)
        horizon = horizon_seconds(tally, active, campaign.window)
        judged = old_enough(tally, horizon)
        tastes = Tastes.of(tally, modelled_arms(tally, active), attributes)
        targeted = targeted_periods(tally, campaign.policy)
        rows, extrapolation, obstacle = judged, np.zeros(len(tally.arms)), None
        if tastes and len(targeted) and judged["clicks"].any():
            rows, extrapolation, obstacle = untargeted(tally, judged, targeted, tastes)
        ranking = rank(tally, rows, active, extrapolation)
        gain = lift(judged, targeted, ranking.noise)
        chances = ranking.chances_of_best(active)
        return cls(active, horizon, judged, tastes, extrapolation, obstacle, ranking, chances, gain)

    @property
    def winner(self) -> int | None:
        return self.ranking.leader if self.ranking.has_won else None

    @property
    def leader(self) -> int | None:
        """Of two or more active ads that have been compared, the likeliest to be best."""
        compared = self.active[self.ranking.compared[self.active]]
        if self.ranking.has_won or len(compared) < 2:
            return self.winner
        return int(compared[np.argmax(self.chances[compared])])

    @property
    def uncompared(self) -> Ints:
        """The active arms that have no like-for-like rate."""
        return self.active[~self.ranking.compared[self.active]]
