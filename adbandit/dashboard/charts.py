"""The page's two charts over time. Heights are parts of the chart's own, from 0 to 1."""

import math

from adbandit.dashboard.data import Detail
from adbandit.dashboard.overview import View
from adbandit.report.counts import RATE_NAMES
from adbandit.report.figures import as_rate, as_term
from adbandit.report.sentences import events_of
from schemas.printing import printable

_ROUND_NUMBERS = (1, 2, 3, 4, 5, 6, 8, 10)


def over_time(detail: Detail, charted: list[str], chosen: str) -> View | None:
    history, (campaign, _, tally, verdict, *_) = detail.history, detail.analysis
    if not len(history.starts):
        return None
    goal, arms = campaign.goal, [campaign.arm_index[name] for name in charted]
    lines = {
        colour: history.rates(arm)
        for colour, arm in enumerate(arms)
        if chosen not in charted or campaign.arms[arm] == chosen
    }
    top = _round_up(max((point.rate for line in lines.values() for point in line), default=0))
    shares = history.shares(arms)
    is_settled = not verdict.horizon or tally.read_to / 1000 - verdict.horizon >= history.ends[-1]
    return {
        "starts": history.starts.tolist(),
        "ends": history.ends.tolist(),
        "legend": [
            {"ad": name, "text": printable(name), "colour": n} for n, name in enumerate(charted)
        ],
        "has_others": bool(shares[:, -1].any()),
        "shares": shares.round(4).tolist(),
        "rate_name": RATE_NAMES[goal],
        "rate_ticks": [
            f"{tick:,.10g}" if goal == "revenue" else as_term(tick) for tick in (top, top / 2, 0)
        ],
        "lines": [
            {"colour": colour, "points": [[p.start, p.end, p.rate / top] for p in line]}
            for colour, line in lines.items()
        ],
        "unsettled_from": None if is_settled else tally.read_to / 1000 - verdict.horizon,
        "unsettled_note": f"Where it is shaded, {events_of(detail.report)} may still be coming.",
        "chosen": [
            {"start": p.start, "shown": f"{p.shown:,}", "rate": as_rate(p.rate, goal)}
            for p in lines[charted.index(chosen)]
        ]
        if chosen in charted
        else None,
    }


def _round_up(value: float) -> float:
    if value <= 0:
        return 1
    power = 10.0 ** math.floor(math.log10(value))
    return power * next((n for n in _ROUND_NUMBERS if n * power >= value), 10)
