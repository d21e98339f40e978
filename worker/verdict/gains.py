"""What a campaign has gained over an even split, what is left to gain, and what testing cost."""

from typing import Literal, NamedTuple, Self

import numpy as np

from schemas.campaign import Campaign
from schemas.limits import MAX_ARMS
from worker.core.claims import Claims, Lift
from worker.core.table import Mask, Table
from worker.verdict.hindsight import Hindsight
from worker.verdict.lift import holdout_lift
from worker.verdict.verdict import Verdict

# With more of its shows left out than this, a figure would not be about the campaign.
_MOST_LEFT_OUT = 0.5
# No other ad is better than the leader by more than `most_to_gain`, with this chance.
_SURE = 0.99

NoRange = Literal["eligible_lists", "targeting", "too_many_ads"]


class Gains(NamedTuple):
    """Amounts are in clicks, conversions or millionths of revenue."""

    lift: Lift | None
    no_range: NoRange | None
    """Why it takes a holdout to measure the lift, if the campaign has none."""
    most_to_gain: float | None
    """How much better than the leader another running ad may still be."""
    cost: float | None
    """Under `prove`, what showing other ads than the best has cost."""
    claims: Claims
    """Those of the verdict, and that of the lift."""

    @classmethod
    def of(cls, campaign: Campaign, verdict: Verdict) -> Self:
        rows, no_range, past = verdict.judged, _why_no_range(verdict), Hindsight(verdict)
        if campaign.holdout or no_range or _is_most(rows, _beside_a_holdout(rows)):
            found = _from_holdout(verdict)
        else:
            found = None if campaign.policy == "uniform" else past.lift()
        claims, lift = _with_lift(verdict, found)
        cost = past.cost() if campaign.prove and not no_range else None
        is_wanting = not (lift or campaign.holdout)
        return cls(lift, no_range if is_wanting else None, _most_to_gain(verdict), cost, claims)


def _why_no_range(verdict: Verdict) -> NoRange | None:
    if _is_most(verdict.judged, verdict.judged["restricted"] > 0):
        return "eligible_lists"
    if verdict.fair.obstacle or verdict.fair.is_unchecked:
        return "targeting"
    return "too_many_ads" if len(verdict.tally.arms) > MAX_ARMS else None


def _is_most(rows: Table, some: Mask) -> bool:
    return bool(rows["shown"] @ some > _MOST_LEFT_OUT * rows["shown"].sum())


def _beside_a_holdout(rows: Table) -> Mask:
    return np.isin(rows["second"], rows["second"][rows["holdout"] > 0], kind="sort")


def _from_holdout(verdict: Verdict) -> Lift | None:
    rows = verdict.judged
    if not (found := holdout_lift(rows, verdict.view, verdict.ranking.swings)):
        return None
    clicks = float(rows["clicks"] @ (_beside_a_holdout(rows) & (rows["holdout"] == 0)))
    return Lift(*found, earned=clicks * verdict.view.unit, is_from_holdout=True)


def _with_lift(verdict: Verdict, found: Lift | None) -> tuple[Claims, Lift | None]:
    """The claims, and the lift to report. A proven one keeps its lower end above zero."""
    claims, proven = verdict.claims, verdict.claims.lift
    if found and found.low > 0:
        return claims.model_copy(update={"lift": found, "lift_withdrawn_at": None}), found
    if not proven:
        return claims, found
    if found and found.value > proven.low and found.is_from_holdout == proven.is_from_holdout:
        return claims, found._replace(low=proven.low)
    # A vaguer figure, as when a holdout has just begun, contradicts no gain that it allows for.
    if not found or found.high > max(proven.low, found.low + proven.high - proven.low):
        return claims, proven
    withdrawal = {"lift": None, "lift_withdrawn_at": verdict.tally.folded_at}
    return claims.model_copy(update=withdrawal), found


def _most_to_gain(verdict: Verdict) -> float | None:
    if (leader := verdict.leader) is None:
        return None
    # A beaten ad is proven worse, although its draws may now and then say otherwise.
    if len(contenders := verdict.contenders) < 2:
        return 0
    arms, draws = verdict.ranking.arms, verdict.ranking.likely_draws
    best = draws[:, arms.searchsorted(contenders)].max(axis=1)
    return float(np.quantile(best / draws[:, arms.searchsorted(leader)], _SURE) - 1)
