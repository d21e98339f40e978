"""A verdict in words, which are the same in the terminal, the JSON and the dashboard."""

from adbandit.report.figures import as_chance, some_of
from schemas.campaign import Campaign
from worker.core.claims import Withdrawal
from worker.policies import POLICIES
from worker.verdict.contest import TIE_MARGIN
from worker.verdict.verdict import Verdict

_SO_FAR = {
    "clicks": ("there are no clicks", "clicks"),
    "conversions": ("there are no conversions", "conversions"),
    "revenue": ("there is no revenue", "orders"),
}
"""Per goal, the words for none of it, and for the events that bring it."""


def in_words(campaign: Campaign, verdict: Verdict) -> str:
    claims, by_goal = verdict.claims, "" if campaign.goal == "clicks" else f" by {campaign.goal}"
    if claims.winner is not None:
        return f"Winner{by_goal}: {campaign.arms[claims.winner]}, with 95% confidence"
    if claims.tie:
        names = some_of([campaign.arms[arm] for arm in claims.tie])
        return f"Tie{by_goal}: {names}, which differ by under {TIE_MARGIN:.0%}, with 95% confidence"
    if len(verdict.active) < 2:
        return "No winner: fewer than two ads are running."
    if verdict.has_mixed_currencies:
        return "No winner by revenue: the orders are in different currencies."
    if not verdict.judged["clicks"].any():
        nothing, events = _SO_FAR[campaign.goal]
        if not verdict.tally.timeline["clicks"].any():
            return f"No winner yet: {nothing}."
        return f"No winner yet: an ad may only seem worse because its {events} are on the way."
    sentences = ["No winner yet."]
    if verdict.leader is not None:
        chance = as_chance(verdict.chances[verdict.leader])
        name = campaign.arms[verdict.leader]
        sentences.append(f"{name} leads, and its chance of being best is {chance}.")
    if verdict.fair.is_unchecked and verdict.leader is None:
        sentences.append(
            "The targeting has shifted with time, so it takes a holdout to name a leader."
        )
    elif len(verdict.unpriced):
        name = campaign.arms[verdict.unpriced[0]]
        sentences.append(f"{name} cannot be ranked by one unusually large sale.")
    elif len(verdict.uncompared):
        sentences.append(_why_uncompared(campaign, verdict))
    if verdict.tastes and not verdict.tastes.fits and campaign.policy == "adaptive":
        sentences.append("With attributes this entangled, only a holdout can compare ads.")
    if verdict.fair.obstacle == "drifted":
        sentences.append("The targeting has shifted with time, so only the holdout compares ads.")
    return " ".join(sentences)


def withdrawal_in_words(campaign: Campaign, withdrawn: Withdrawal) -> str:
    if withdrawn.other is None:
        return "it stopped running"
    other = campaign.arms[withdrawn.other]
    return f"{other} did better" if withdrawn.is_overtaken else f"it had yet to beat {other}"


def _why_uncompared(campaign: Campaign, verdict: Verdict) -> str:
    names = some_of([campaign.arms[arm] for arm in verdict.uncompared])
    if verdict.leader is None:
        prize = "a click" if campaign.goal == "clicks" else "an order"
        why = f"The ads cannot be ranked, since they have not competed for {prize} on like traffic."
    else:
        why = f"Not yet compared with it on like traffic: {names}."
    is_certain = not POLICIES[campaign.policy].has_plans
    if is_certain and verdict.judged["restricted"].any() and not campaign.holdout:
        why += (
            f" Since {campaign.policy} draws nothing at random, impressions with eligible_arms"
            " compare no ads. A holdout would."
        )
    return why
