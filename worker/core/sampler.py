"""Drawing ads by a policy's chances.

Eligibility, the holdout, slots and users are applied here, and the logged probability is the very
number that the draw used. So it is true under every policy.
"""

import time
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from random import Random

import numpy as np

from schemas.campaign import Campaign
from worker.core.chances import Fit, Scope
from worker.core.model import AGREED, HELD, NO_ARM, Impression, Pick, Proposal
from worker.core.odds import OddsTable
from worker.core.plan import Plan
from worker.core.users import Lottery

# A draw takes several arrays of impressions × arms, so more than this are drawn in parts.
_MOST_CHANCES = 250_000
# So many take a few milliseconds at most.
_CHANCES_BEFORE_A_LOOK_AT_THE_CLOCK = 20_000


class Sampler:
    """For one campaign as it runs at some time, which `Campaign.at` gives."""

    def __init__(self, campaign: Campaign, rng: np.random.Generator) -> None:
        self.campaign, self.scope = campaign, Scope.of(campaign)
        self._arms = campaign.active
        self._names = frozenset(campaign.arms[arm] for arm in self._arms)
        self._most_at_once = _MOST_CHANCES // (len(self._arms) or 1)
        self._holdout_below = campaign.holdout * 2**32
        # NumPy takes ten times as long for one number.
        self._luck = Random(rng.bytes(16)).random
        self._policy = self._even_split = OddsTable(campaign, Plan(self.scope.active))

    @cached_property
    def _lottery(self) -> Lottery:
        return Lottery(self.campaign)

    def use(self, fit: Fit) -> None:
        """Until it is given one, it splits the traffic evenly."""
        self._policy = OddsTable(self.campaign, fit)

    def propose(self, impressions: Sequence[Impression]) -> list[Proposal]:
        if len(impressions) > self._most_at_once:
            half = len(impressions) // 2
            return self.propose(impressions[:half]) + self.propose(impressions[half:])
        proposals: list[Proposal] = []
        by_policy: list[Proposal] = []
        held: list[Proposal] = []
        for impression in impressions:
            proposals.append(proposal := self._begin(impression))
            if proposal.slots:
                (held if proposal.holdout else by_policy).append(proposal)
        self._fill(by_policy, self._policy)
        if held:
            self._fill(held, self._even_split)
            self._mark_agreed(held)
        return proposals

    def propose_within(self, seconds: float, impressions: Sequence[Impression]) -> list[Proposal]:
        """For as many of the first ones as take about this long to compute, and at least one."""
        each = len(self._arms) * max([impression.slots for impression in impressions])
        first = _CHANCES_BEFORE_A_LOOK_AT_THE_CLOCK // (each + 1) + 1
        if len(impressions) <= first:
            return self.propose(impressions)
        began, proposals = time.thread_time(), self.propose(impressions[:first])
        # Each round takes about as long as all those before it.
        while len(proposals) < len(impressions) and 2 * (time.thread_time() - began) < seconds:
            proposals += self.propose(impressions[len(proposals) : 2 * len(proposals)])
        return proposals

    def _begin(self, impression: Impression) -> Proposal:
        """All but the picks."""
        eligible, available = None, len(self._arms)
        if impression.eligible_arms is not None:
            named = self._names.intersection(impression.eligible_arms)
            if len(named) < available:
                eligible, available = named, len(named)
        viewer = self.scope.attributes.viewer(impression.segment, impression.context)
        slots = impression.slots if impression.slots < available else available
        proposal = Proposal(viewer, eligible, slots)
        # A hash decides the holdout, and not a draw, so an even split is its whole chance.
        if impression.user_id:
            proposal.user_key, rank, proposal.cohort = self._lottery.ticket(impression.user_id)
        else:
            rank = int.from_bytes(impression.digest[:4]) if self._holdout_below else 0
        if slots and rank < self._holdout_below:
            proposal.holdout = HELD
        return proposal

    def _fill(self, unfilled: list[Proposal], table: OddsTable) -> None:
        """Each slot is drawn among the eligible ads that the slots before it have left."""
        arms, luck = self._arms, self._luck
        while unfilled:
            drawing, unfilled = list(zip(unfilled, table.look_up(unfilled), strict=True)), []
            of_users = [(proposal, odds) for proposal, odds in drawing if proposal.cohort]
            winners = iter(self._lottery.winners(of_users) if of_users else ())
            for proposal, odds in drawing:
                column = next(winners) if proposal.cohort else odds.draw(luck())
                rival = arms[odds.draw_other(column, luck())] if proposal.eligible else NO_ARM
                pick = Pick(arms[column], odds.probability(column), rival, odds.weight(column))
                proposal.picks += (pick,)
                if len(proposal.picks) < proposal.slots:
                    proposal.taken += (column,)
                    unfilled.append(proposal)

    def _mark_agreed(self, held: list[Proposal]) -> None:
        """Marks the holdout's open impressions for which the policy draws the same first ad.

        Those are a random sample of the policy's own shows, which makes the lift more precise.
        """
        held = [proposal for proposal in held if proposal.eligible is None]
        if not (held and self._policy.is_reusable):
            return
        first_slots = [Proposal(proposal.viewer, None, 1) for proposal in held]
        [even] = self._even_split.look_up(first_slots[:1])
        # An ad with a minimum share comes up more often, and must not be marked more often for it.
        lowest = min(even.row)
        for proposal, odds in zip(held, self._policy.look_up(first_slots), strict=True):
            column = bisect_left(self._arms, proposal.picks[0].arm)
            if self._luck() * even.probability(column) < odds.probability(column) * lowest:
                proposal.holdout = AGREED
