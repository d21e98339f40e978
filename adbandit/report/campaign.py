"""One campaign's statistics, as plain data that goes straight into JSON."""

from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from adbandit.report import estimates
from adbandit.report.attributes import that_matter
from adbandit.report.breakdowns import Audience, Breakdowns, why_no_breakdown
from adbandit.report.verdict import Verdict
from adbandit.report.warnings import warnings_for
from adbandit.report.wording import in_words
from schemas.campaign import SEGMENT, Campaign
from worker.core.state import State
from worker.core.tally import CLICK_OUTCOMES, UNCOUNTED_OUTCOMES

Report = dict[str, Any]


def campaign_report(campaign: Campaign, state: State, by: str | None = None) -> Report:
    """With `by`, one of the campaign's attributes, it has a row for each of its values and ads."""
    if by is not None and (why := why_no_breakdown(campaign, by)):
        raise ValueError(f"by: {why}")
    tally = state.as_last_written()
    shown, clicks, outcomes = tally.totals["shown"], tally.totals["clicks"], tally.outcomes
    paused, verdict = set(campaign.paused), Verdict.of(campaign, tally)
    breakdowns = Breakdowns(campaign, tally, verdict)
    columns = (
        verdict.ranking.estimates(),
        verdict.chances.tolist(),
        estimates.present_shares(tally.timeline, len(campaign.arms)).tolist(),
    )
    winner, leader = (
        None if n is None else campaign.arms[n] for n in (verdict.winner, verdict.leader)
    )
    report = {
        "campaign": campaign.name,
        **campaign.model_dump(include={"policy", "window", "max_age", "holdout"}),
        "shown": shown.total(),
        "clicks": clicks.total(),
        "arms": [
            _counts(arm, shown[arm], clicks[arm])
            | {"chance_best": chance, "share": share, "paused": arm in paused}
            | _with_interval("like_for_like", rate)
            for arm, rate, chance, share in zip(campaign.arms, *columns, strict=True)
        ],
        "winner": winner,
        "leader": leader,
        "verdict": in_words(campaign, tally, verdict),
        "horizon_seconds": verdict.horizon,
        "judged_shown": int(verdict.judged["shown"].sum()),
        "lift": verdict.lift and verdict.lift._asdict(),
        "holdout_shown": int(tally.timeline["shown"] @ tally.timeline["holdout"]),
        "click_delay_seconds": {
            "median": estimates.delay_quantile(tally.delays, 0.5),
            "p90": estimates.delay_quantile(tally.delays, 0.9),
        },
        "click_outcomes": {outcome: outcomes[outcome] for outcome in CLICK_OUTCOMES},
        **{outcome: outcomes[outcome] for outcome in UNCOUNTED_OUTCOMES},
        **{hint: outcomes[hint] for hint in ("repeated", "time_replaced")},
        "segments": [_segment(campaign, each) for each in breakdowns.by(SEGMENT) if each.label],
        "attributes": [each._asdict() for each in that_matter(verdict.tastes)],
        "audiences": [
            {"attribute": name, "value": audience.label} | _best(campaign, audience)
            for name, audience in breakdowns.with_another_best_ad()
        ],
        "remembered": state.remembered,
        "incomplete": state.incomplete,
        "warnings": list(warnings_for(campaign, state, tally)),
    }
    if by is not None:
        report["by"] = {"attribute": by, "rows": _by_value(campaign, breakdowns.by(by))}
    return report


def daily_report(campaign: Campaign, state: State, since: date, until: date) -> Report:
    """Clicks count on the UTC day of their show."""
    rows = state.as_last_written().days.rows("second", "arm", "shown", "clicks")
    days: list[Report] = [
        {"day": day.isoformat()} | _counts(campaign.arms[arm], shown, clicks)
        for start, arm, shown, clicks in rows
        if since <= (day := datetime.fromtimestamp(start, UTC).date()) <= until
    ]
    totals = {count: sum(row[count] for row in days) for count in ("shown", "clicks")}
    return {"campaign": campaign.name, **totals, "days": days}


def _counts(arm: str, shown: int, clicks: int) -> Report:
    rate = _with_interval("rate", estimates.click_rate(shown, clicks))
    return {"arm": arm, "shown": shown, "clicks": clicks} | rate


def _with_interval(name: str, estimate: estimates.Estimate | None) -> Report:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate or [None] * 3, strict=True))


def _segment(campaign: Campaign, audience: Audience) -> Report:
    return {
        "segment": audience.label,
        "shown": int(audience.shown.sum()),
        "clicks": int(audience.clicks.sum()),
        "most_shown": campaign.arms[audience.shown.argmax()],
    } | _best(campaign, audience)


def _best(campaign: Campaign, audience: Audience) -> Report:
    if audience.best is None:
        return {"best": None, "chance_best": None}
    chance = float(audience.chances[audience.best])
    return {"best": campaign.arms[audience.best], "chance_best": chance}


def _by_value(campaign: Campaign, audiences: list[Audience]) -> list[Report]:
    return [
        {"value": label}
        | _counts(campaign.arms[arm], int(shown[arm]), int(clicks[arm]))
        | {"chance_best": None if np.isnan(chances[arm]) else float(chances[arm])}
        for label, shown, clicks, chances in audiences
        for arm in np.flatnonzero(shown).tolist()
    ]
