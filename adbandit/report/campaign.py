"""One campaign's statistics, as plain data that goes straight into JSON."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from adbandit.report import estimates
from adbandit.report.analysis import Analysis
from adbandit.report.breakdowns import Audience, why_no_breakdown
from adbandit.report.conclusions import conclusions
from adbandit.report.counts import RATE_SCALES, Counts, RawRates, count_columns, with_interval
from adbandit.report.sentences import summary
from adbandit.report.warnings import warnings_for
from schemas.campaign import SEGMENT, Campaign
from schemas.flights import Flight
from schemas.times import format_duration
from worker.core.claims import KeepClaims, keep_nothing
from worker.core.outcomes import CLICK_OUTCOMES, SKIPPED_BY_CAUSE, UNCOUNTED_OUTCOMES
from worker.core.state import State
from worker.core.table import TOTALS, Ints, Mask
from worker.core.tally import Tally
from worker.model.positions import Positions
from worker.verdict.attributes import that_matter
from worker.verdict.currencies import mixed_currencies
from worker.verdict.verdict import Verdict

Report = dict[str, Any]

_NO_FLIGHT = Flight()


def campaign_report(
    campaign: Campaign,
    state: State,
    by: str | None = None,
    removed: bool = False,
    keep: KeepClaims = keep_nothing,
) -> Report:
    """With `by`, one of the campaign's attributes, it has a row for each of its values and ads.

    Removed ads count in the totals, and have rows only with `removed`. `keep` is given the report's
    claims, which the tally of the next report must have.
    """
    if by is not None and (why := why_no_breakdown(campaign, by)):
        raise ValueError(f"by: {why}")
    analysis, is_listed = Analysis.of(campaign, state), _listed(campaign, removed)
    keep(campaign, analysis.tally.claims, analysis.gains.claims)
    report = report_from(analysis, removed)
    if by is not None:
        report["by"] = {"attribute": by, "rows": analysis.rows_by(by, is_listed)}
    return report


def report_from(analysis: Analysis, removed: bool = False) -> Report:
    campaign, state, tally, verdict, _, breakdowns, rates = analysis
    is_listed = _listed(campaign, removed)
    shown, clicks, conversions, revenue = (tally.totals[measure].total() for measure in TOTALS)
    tracked = int(tally.timeline["shown"] @ tally.timeline["tracked"])
    report = {
        "campaign": campaign.name,
        **campaign.model_dump(include={"policy", "window", "max_age", "holdout", "prove"}),
        **_goal(campaign, tally),
        **Counts(shown, clicks, tracked, conversions, revenue).as_reported(),
        "arms": _arms(campaign, tally, verdict, rates, is_listed, state.now),
        "unlisted_arms": int((~is_listed).sum()),
        **conclusions(analysis),
        "holdout_shown": int(tally.timeline["shown"] @ (tally.timeline["holdout"] > 0)),
        "positions": _positions(tally, verdict.view.positions),
        "click_delay_seconds": _delay(tally.delays),
        "conversion_delay_seconds": _delay(tally.histogram("conversion_delay").sum(axis=0)),
        **_outcomes(campaign, tally),
        "segments": [
            _segment(campaign, each, is_listed) for each in breakdowns.by(SEGMENT) if each.label
        ],
        "attributes": [each._asdict() for each in that_matter(verdict.tastes)],
        "audiences": [
            {"attribute": name, "value": audience.label} | _best(campaign, audience)
            for name, audience in breakdowns.with_another_best_ad()
        ],
        "remembered": state.remembered,
        "incomplete": state.incomplete,
        "warnings": list(warnings_for(campaign, state, tally)),
    }
    return report | {"summary": summary(report)}


def daily_report(
    campaign: Campaign, state: State, since: date, until: date, removed: bool = False
) -> Report:
    """Clicks and conversions count on the UTC day of their show."""
    tally, is_listed = state.as_last_written(), _listed(campaign, removed)
    rates, days = RawRates(tally), tally.days
    # A day on which conversions were switched on has two rows for an ad.
    parts: dict[tuple[date, int], list[Sequence[int]]] = defaultdict(list)
    for start, arm, *counts in np.transpose(
        [days["second"], days["arm"], *count_columns(days)]
    ).tolist():
        if since <= (day := datetime.fromtimestamp(start, UTC).date()) <= until:
            parts[day, arm].append(counts)
    return {
        "campaign": campaign.name,
        **_goal(campaign, tally),
        **_sum(counts for each in parts.values() for counts in each).as_reported(),
        "days": [
            {"day": day.isoformat(), "arm": campaign.arms[arm]} | rates.of(arm, _sum(each))
            for (day, arm), each in parts.items()
            if is_listed[arm]
        ],
        "unlisted_arms": len({arm for _, arm in parts if not is_listed[arm]}),
    }


def has_flight(arm: Report) -> bool:
    return bool(arm["starts"] or arm["ends"] or arm["min_share"])


def _sum(rows: Iterable[Sequence[int]]) -> Counts:
    return Counts._make(map(sum, zip([0] * len(Counts._fields), *rows, strict=True)))


def _listed(campaign: Campaign, removed: bool) -> Mask:
    is_listed = np.ones(len(campaign.arms), bool)
    is_listed[[campaign.arm_index[arm] for arm in campaign.removed]] = removed
    return is_listed


def _goal(campaign: Campaign, tally: Tally) -> Report:
    window = format_duration(campaign.conversion_ms) if campaign.conversion_ms else None
    return {
        "goal": campaign.goal,
        "conversion_window": window,
        "currency": campaign.currency,
        "mixed_currencies": mixed_currencies(campaign, tally),
    }


def _arms(
    campaign: Campaign, tally: Tally, verdict: Verdict, rates: RawRates, is_listed: Mask, now: int
) -> list[Report]:
    timeline, count = tally.timeline, len(campaign.arms)
    tracked = np.bincount(timeline["arm"], timeline["shown"] * timeline["tracked"], count)
    shares = estimates.present_shares(timeline, verdict.active, count)
    # A show has one click at most, and any number of orders.
    highest = 1 if campaign.goal == "clicks" else math.inf
    like_for_like = verdict.ranking.estimates(highest, verdict.view)
    scale, paused = verdict.view.unit * RATE_SCALES[campaign.goal], set(campaign.paused)
    stopped = dict.fromkeys(paused, "paused") | dict.fromkeys(campaign.removed, "removed")
    rows, no_flight = [], _NO_FLIGHT.model_dump()
    for arm in np.flatnonzero(is_listed).tolist():
        name = campaign.arms[arm]
        shown, clicks, conversions, revenue = (tally.totals[measure][name] for measure in TOTALS)
        flight = campaign.flights.get(name, _NO_FLIGHT)
        rows.append(
            {"arm": name}
            | rates.of(arm, Counts(shown, clicks, int(tracked[arm]), conversions, revenue))
            | {"chance_best": float(verdict.chances[arm]), "share": float(shares[arm])}
            | {"paused": name in paused, "status": stopped.get(name) or flight.status_at(now)}
            | (no_flight if flight is _NO_FLIGHT else flight.model_dump())
            | with_interval("like_for_like", like_for_like.get(arm), scale)
        )
    return rows


def _positions(tally: Tally, positions: Positions) -> list[Report]:
    """Empty unless some impression had several slots. A lone ad's position has no slot."""
    rows = tally.timeline
    if not rows["slot"].any():
        return []
    shown, clicks = (np.bincount(rows["slot"], rows[measure]) for measure in ("shown", "clicks"))
    return [
        {"slot": n or None, "shown": int(shown[n]), "clicks": int(clicks[n])}
        | with_interval("worth", estimates.worth_of(positions, n))
        for n in np.flatnonzero(shown).tolist()
    ]


def _delay(delays: Ints) -> Report:
    return {
        "median": estimates.delay_quantile(delays, 0.5),
        "p90": estimates.delay_quantile(delays, 0.9),
    }


def _outcomes(campaign: Campaign, tally: Tally) -> Report:
    outcomes = tally.outcomes
    # The rules skip every conversion that does not count. Where they are wanted, that is unmatched.
    unmatched = min(outcomes["conversion_skipped"], outcomes["skipped"])
    unmatched = max(unmatched, 0) if campaign.conversion_ms else 0
    outcomes["skipped"] -= unmatched
    return {
        "click_outcomes": {outcome: outcomes[outcome] for outcome in CLICK_OUTCOMES},
        "conversion_outcomes": {
            "credited": outcomes["conversion_credited"],
            "duplicate": outcomes["conversion_duplicate"],
            "unmatched": unmatched,
        },
        **{name: outcomes[name] for name in (*UNCOUNTED_OUTCOMES, "repeated", "time_replaced")},
        "skipped_by_cause": _skipped_by_cause(tally, outcomes["skipped"], unmatched),
    }


def _skipped_by_cause(tally: Tally, skipped: int, unmatched_conversions: int) -> dict[str, int]:
    causes = tally.labelled(SKIPPED_BY_CAUSE)
    causes["conversion"] = tally.outcomes["conversion_skipped"] - unmatched_conversions
    # Versions before 0.3.0 noted no cause.
    causes["unknown"] = skipped - causes.total()
    return dict((+causes).most_common())


def _segment(campaign: Campaign, audience: Audience, is_listed: Mask) -> Report:
    shown = audience.shown * is_listed
    return {
        "segment": audience.label,
        **Counts._make(audience.counts.sum(axis=0).tolist()).as_reported(),
        "most_shown": campaign.arms[shown.argmax()] if shown.any() else None,
    } | _best(campaign, audience)


def _best(campaign: Campaign, audience: Audience) -> Report:
    if audience.best is None:
        return {"best": None, "chance_best": None}
    chance = float(audience.chances[audience.best])
    return {"best": campaign.arms[audience.best], "chance_best": chance}
