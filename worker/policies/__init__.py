"""Policies: pure functions from a campaign's tally to the chance of each ad."""

from collections.abc import Callable
from typing import NamedTuple

from schemas.campaign import Campaign, PolicyName
from worker.core.chances import Fit, Scope
from worker.core.plan import Plan
from worker.core.tally import Part, Tally
from worker.policies import adaptive, kl_ucb, thompson, ucb
from worker.policies.proving import with_proof


class Policy(NamedTuple):
    fit: Callable[[Tally, Scope], Fit]
    reads: tuple[Part, ...]
    has_plans: bool = True
    """False if it draws nothing at random, so that an old fit would repeat the same picks."""


POLICIES: dict[PolicyName, Policy] = {
    "adaptive": Policy(adaptive.fit, reads=("totals", "counts", "timeline", "pairs")),
    "thompson": Policy(thompson.fit, reads=("totals",)),
    "ucb": Policy(ucb.Ucb, reads=("totals",), has_plans=False),
    "kl-ucb": Policy(kl_ucb.KlUcb, reads=("totals",), has_plans=False),
    "uniform": Policy(lambda _, scope: Plan(scope.active), reads=()),
}


def policy_of(campaign: Campaign) -> Policy:
    """With `prove`, it also reads all that a verdict does."""
    policy = POLICIES[campaign.policy]
    if not campaign.prove:
        return policy
    return policy._replace(reads=("totals", "counts", "timeline", "pairs", "cohorts"))


def needs_plans(campaign: Campaign) -> bool:
    """Whether what it draws by depends on the counts, and can be worked out ahead."""
    policy = policy_of(campaign)
    return bool(policy.has_plans and policy.reads and campaign.active)


def fit_policy(scope: Scope, tally: Tally, now_ms: int) -> Fit:
    """As of now. This may fold the tally, and change its claims."""
    if not len(scope.active):
        return Plan(scope.active)
    policy = policy_of(scope.campaign)
    if "timeline" in policy.reads:
        tally.fold(now_ms // 1000)
    fit = policy.fit(tally.without_removed(), scope)
    return with_proof(fit, tally, scope) if scope.campaign.prove and isinstance(fit, Plan) else fit
