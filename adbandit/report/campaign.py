"""One campaign's statistics, as plain data that goes straight into JSON."""

from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from adbandit.report import estimates
from adbandit.report.warnings import warnings_for
from schemas.campaign import Campaign
from worker import history
from worker.policies.adaptive.model import Model
from worker.policies.evidence import Evidence
from worker.policies.timeline import ARM, CLICKS, HOLDOUT, SEGMENT, SHOWN, START, Rows, by_day
from worker.store.snapshot import CLICK_OUTCOMES, Snapshot

Report = dict[str, Any]

# With two identical ads, either can be the one that gets lucky, and a bandit feeds its luck.
# Asking for 99.5% keeps false winners under the 5% that is promised.
_CHANCE_TO_WIN = 0.995


def chances_of_best(evidence: Evidence, active: list[bool]) -> list[float]:
    """Whatever the policy, this allows for pending clicks, tides and changes."""
    if not any(active):
        return [0.0] * len(active)
    chances: list[float] = Model(evidence).beliefs().chance_of_best(np.array(active)).tolist()
    return chances


def winner_of(chances: list[float]) -> int | None:
    contested = sum(chance > 0 for chance in chances) > 1
    return chances.index(max(chances)) if contested and max(chances) >= _CHANCE_TO_WIN else None


def campaign_report(campaign: Campaign, snapshot: Snapshot) -> Report:
    evidence, outcomes = history.full_evidence(campaign, snapshot), snapshot.outcomes
    paused = set(campaign.paused)
    chances = chances_of_best(evidence, [arm not in paused for arm in campaign.arms])
    timeline, _ = history.as_last_written(campaign, snapshot)
    shares = estimates.present_shares(timeline, len(campaign.arms)).tolist()
    winner, lift = winner_of(chances), estimates.lift(evidence.timeline)
    return {
        "campaign": campaign.name,
        **campaign.model_dump(include={"policy", "window", "max_age", "holdout"}),
        "shown": sum(snapshot.shown.values()),
        "clicks": sum(snapshot.clicks.values()),
        "arms": [
            _counts(arm, snapshot.shown.get(arm, 0), snapshot.clicks.get(arm, 0))
            | {"chance_best": chance, "share": share, "paused": arm in paused}
            for arm, chance, share in zip(campaign.arms, chances, shares, strict=True)
        ],
        "winner": None if winner is None else campaign.arms[winner],
        "lift": lift and lift._asdict(),
        "holdout_shown": int(evidence.timeline[:, SHOWN] @ evidence.timeline[:, HOLDOUT]),
        "click_delay_seconds": {
            "median": estimates.delay_quantile(snapshot.delays, 0.5),
            "p90": estimates.delay_quantile(snapshot.delays, 0.9),
        },
        "click_outcomes": {outcome: outcomes[outcome] for outcome in CLICK_OUTCOMES},
        **{outcome: outcomes[outcome] for outcome in ("skipped", "not_shown", "stale", "no_arm")},
        **{hint: outcomes[hint] for hint in ("repeated", "time_replaced")},
        "segments": _segments(campaign, snapshot, timeline),
        "remembered": snapshot.remembered,
        "incomplete": snapshot.incomplete,
        "warnings": list(warnings_for(campaign, snapshot, evidence)),
    }


def daily_report(campaign: Campaign, snapshot: Snapshot, since: date, until: date) -> Report:
    """Clicks count on the UTC day of their show."""
    days: list[Report] = [
        {"day": day.isoformat()} | _counts(campaign.arms[arm], shown, clicks)
        for start, arm, shown, clicks in by_day(snapshot.days)[
            :, [START, ARM, SHOWN, CLICKS]
        ].tolist()
        if since <= (day := datetime.fromtimestamp(start, UTC).date()) <= until
        and arm < len(campaign.arms)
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


def _segments(campaign: Campaign, snapshot: Snapshot, timeline: Rows) -> list[Report]:
    reports = []
    for number, name in enumerate(snapshot.segments, start=1):
        rows = timeline[timeline[:, SEGMENT] == number]
        favourite = campaign.arms[estimates.present_shares(rows, len(campaign.arms)).argmax()]
        shown, clicks = rows[:, [SHOWN, CLICKS]].sum(axis=0).tolist()
        if shown:
            reports.append(
                {"segment": name, "shown": shown, "clicks": clicks, "most_shown": favourite}
            )
    return reports
