"""Policies: pure functions from a campaign's tally to the chance of each ad."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from schemas.campaign import Campaign, PolicyName
from worker.core.chances import Fit, Scope, even_split
from worker.core.sampler import Sampler
from worker.core.table import AnyTable
from worker.core.tally import Part, Tally
from worker.policies import adaptive, kl_ucb, thompson, ucb
from worker.policies.proving import with_proof


class Policy(NamedTuple):
    fit: Callable[[Tally, Scope], Fit]
    reads: tuple[Part, ...]
    reusable: bool = True
    """False if it draws nothing at random, so that an old fit would repeat the same picks."""
    stand_in: Callable[[Tally, Scope], Fit] | None = None
    """For a policy that reads more than the totals: a quick fit from those alone."""

    def refit(
        self, sampler: Sampler, tally: Tally, now_ms: int, rest: Callable[[], None] | None = None
    ) -> None:
        """Have the sampler draw by a fit as of now. This may fold the tally.

        `rest` is called between the steps of the work.
        """
        if not len(sampler.scope.active):
            return
        if "timeline" in self.reads:
            tally.fold(now_ms // 1000)
        scope = sampler.scope._replace(rest=rest) if rest else sampler.scope
        scope.rest()
        fit = self.fit(_resting(tally.without_removed(), scope.rest), scope)
        scope.rest()
        if sampler.campaign.prove:
            fit = with_proof(fit, sampler.campaign, tally, scope)
        sampler.use(fit, tally.values if self.reusable else None)


def _resting(tally: Tally, rest: Callable[[], None]) -> Tally:
    """A view that rests before each of its pieces."""

    def after_a_rest(piece: AnyTable) -> AnyTable:
        rest()
        return piece

    timeline, pairs = tally.timeline_pieces.map(after_a_rest), tally.pairs_pieces.map(after_a_rest)
    return replace(tally, timeline_pieces=timeline, pairs_pieces=pairs)


POLICIES: dict[PolicyName, Policy] = {
    "adaptive": Policy(
        adaptive.fit, reads=("totals", "counts", "timeline", "pairs"), stand_in=adaptive.stand_in
    ),
    "thompson": Policy(thompson.fit, reads=("totals",)),
    "ucb": Policy(ucb.Ucb, reads=("totals",), reusable=False),
    "kl-ucb": Policy(kl_ucb.KlUcb, reads=("totals",), reusable=False),
    "uniform": Policy(lambda *_: even_split, reads=()),
}


def policy_of(campaign: Campaign) -> Policy:
    """With `prove`, it also reads all that a verdict does."""
    policy = POLICIES[campaign.policy]
    if not campaign.prove:
        return policy
    reads: tuple[Part, ...] = "totals", "counts", "timeline", "pairs", "cohorts"
    return policy._replace(reads=reads, stand_in=policy.stand_in or policy.fit)
