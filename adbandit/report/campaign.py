"""One campaign's statistics, as plain data that goes straight into JSON."""

from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from adbandit.report import estimates
from adbandit.report.warnings import warnings_for
from schemas.campaign import Campaign
from worker.core.state import State
from worker.core.tally import CLICK_OUTCOMES, UNCOUNTED_OUTCOMES, Tally
from worker.policies.adaptive.model import Model

Report = dict[str, Any]

# With two identical ads, one gets lucky, and a bandit then shows the other too little to tell.
# Asking for 99.5% keeps false winners under the 5% that is promised.
_CHANCE_TO_WIN = 0.995


def chances_of_best(tally: Tally, active: list[bool]) -> list[float]:
    """Whatever the policy, this allows for pending clicks, tides and changes."""
    if not any(active):
        return [0.0] * len(active)
    arms, chances = np.flatnonzero(active), np.zeros(len(active))
    chances[arms] = Model(tally, arms).beliefs().chance_of_best(np.ones(len(arms), bool))
    return list(chances.tolist())


def winner_of(chances: list[float]) -> int | None:
    contested = sum(chance > 0 for chance in chances) > 1
    return chances.index(max(chances)) if contested and max(chances) >= _CHANCE_TO_WIN else None


def campaign_report(campaign: Campaign, state: State) -> Report:
    as_written = state.as_last_written()
    tally = as_written.as_of(state.now // 1000)
    shown, clicks, outcomes = tally.totals["shown"], tally.totals["clicks"], tally.outcomes
    paused = set(campaign.paused)
    chances = chances_of_best(tally, [arm not in paused for arm in campaign.arms])
    shares = estimates.present_shares(as_written.timeline, len(campaign.arms)).tolist()
    winner, lift = winner_of(chances), estimates.lift(tally.timeline)
    return {
        "campaign": campaign.name,
        **campaign.model_dump(include={"policy", "window", "max_age", "holdout"}),
        "shown": shown.total(),
        "clicks": clicks.total(),
        "arms": [
            _counts(arm, shown[arm], clicks[arm])
            | {"chance_best": chance, "share": share, "paused": arm in paused}
            for arm, chance, share in zip(campaign.arms, chances, shares, strict=True)
        ],
        "winner": None if winner is None else campaign.arms[winner],
        "lift": lift and lift._asdict(),
        "holdout_shown": int(tally.timeline["shown"] @ tally.timeline["holdout"]),
        "click_delay_seconds": {
            "median": estimates.delay_quantile(tally.delays, 0.5),
            "p90": estimates.delay_quantile(tally.delays, 0.9),
        },
        "click_outcomes": {outcome: outcomes[outcome] for outcome in CLICK_OUTCOMES},
        **{outcome: outcomes[outcome] for outcome in UNCOUNTED_OUTCOMES},
        **{hint: outcomes[hint] for hint in ("repeated", "time_replaced")},
        "segments": _segments(as_written),
        "remembered": state.remembered,
        "incomplete": state.incomplete,
        "warnings": list(warnings_for(campaign, state, tally)),
    }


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
    rate, low, high = estimates.click_rate(shown, clicks) or (None, None, None)
    return {
        "arm": arm,
        "shown": shown,
        "clicks": clicks,
        "rate": rate,
        "rate_low": low,
        "rate_high": high,
    }


def _segments(tally: Tally) -> list[Report]:
    reports = []
    for number, name in enumerate(tally.segments, start=1):
        rows = tally.timeline.where(tally.timeline["segment"] == number)
        favourite = tally.arms[estimates.present_shares(rows, len(tally.arms)).argmax()]
        shown, clicks = int(rows["shown"].sum()), int(rows["clicks"].sum())
        if shown:
            reports.append(
                {"segment": name, "shown": shown, "clicks": clicks, "most_shown": favourite}
            )
    return reports
