"""What `stats` and the dashboard say of a campaign's report, beside its tables."""

from collections.abc import Iterator, Mapping
from decimal import ROUND_FLOOR, ROUND_HALF_UP, Context
from typing import Any

from adbandit.report.figures import (
    as_chance,
    as_change,
    as_share,
    as_span,
    as_utc,
    counted,
)

_MOST_AUDIENCES = 5
# "At least 0 more clicks" would read as no gain.
_LEAST_STATED = 2
# A horizon that is this many times the usual delay needs explaining.
_FAR_LONGER = 20
_NOT_COUNTED = {
    "stale": "stale",
    "not_shown": "not shown",
    "no_arm": "with no ad",
    "repeated": "repeated",
    "skipped": "skipped",
}
_OBSTACLES = {
    "eligible_lists": "most impressions have eligible lists",
    "targeting": "the ads went to different viewers",
    "too_many_ads": "the campaign has had so many ads",
}
_CAUSES = {
    "miss": "that report a miss",
    "refund": "of the type refund, which is not subtracted",
    "other_type": "of a type that is not in the settings",
    "invalid": "with a bad or unclear field",
    "slot_zero": "with the slot 0",
    "conversion": "of the type conversion, with no conversion window",
    "unknown": "from before causes were noted",
}


def summary(report: Mapping[str, Any]) -> str:
    """One sentence: what is happening, and what that has gained."""
    running = [arm for arm in report["arms"] if arm["status"] == "running"]
    if not running:
        so_far = f" ({report['no_arm']:,} so far)" if report["no_arm"] else ""
        past = [f"“{report['winner']}” was the winner"] * bool(report["winner"])
        past += filter(None, [report["lift"] and _gain(report)])
        return "; ".join([f"No ad is running, so impressions get no ad{so_far}", *past]) + "."
    if not report["shown"]:
        return "No ad has been shown yet."
    if report["mixed_currencies"] and report["goal"] == "revenue":
        return "The orders are in several currencies, so the ads cannot be compared by revenue."
    standing, gain = _standing(report, running), _gain(report)
    return f"{standing}; {gain}." if gain else f"{standing}."


def _standing(report: Mapping[str, Any], running: list[Mapping[str, Any]]) -> str:
    if len(running) == 1 and not report["winner"]:
        return f"“{running[0]['arm']}” is the only ad that is running"
    if report["tie"]:
        return f"No ad is clearly best, since {len(report['tie']):,} are about equally good"
    if not (leader := next((arm for arm in running if arm["arm"] == report["leader"]), None)):
        return f"It is too early to tell which of the {len(running):,} ads is best"
    name, share = f"“{leader['arm']}”", f"gets {as_share(leader['share'])} of the shows"
    if report["winner"]:
        return f"{name} is the winner and {share}"
    chance = f"its chance of being best is {as_chance(leader['chance_best'])}"
    return f"{name} leads ({chance}) and {share}"


def _gain(report: Mapping[str, Any]) -> str | None:
    lift, goal = report["lift"], report["goal"]
    if report["policy"] == "uniform" or (_why_no_other_split(report) and not lift):
        return None
    if not lift:
        if report["lift_obstacle"]:
            return "it takes a holdout to measure the gain over an even split"
        return "the gain over an even split is not known yet"
    if lift["low"] <= 0 <= lift["high"]:
        so_far = f"{lift['value']:+z.0%}"
        return f"the gain over an even split is {so_far} so far, which may be chance"
    likely = f"about {_rounded(abs(report['gain']), report)}"
    what = f"{'in ' * (goal == 'revenue')}{goal}"
    if lift["high"] < 0:
        less = f"{'less' if goal == 'revenue' else 'fewer'} {what} ({lift['value']:+.0%})"
        return f"the campaign has earned {likely} {less} than an even split would have"
    least = f"more {what}"
    if report["gain_low"] >= _LEAST_STATED:
        amount = _rounded(report["gain_low"], report, ROUND_FLOOR)
        least = f"at least {amount} {least} ({as_change(lift['low'])})"
    return (
        f"the campaign has earned {least} than an even split would have, and most likely {likely} "
        f"more ({lift['value']:+.0%})"
    )


def _why_no_other_split(report: Mapping[str, Any]) -> str | None:
    if len(report["arms"]) + report["unlisted_arms"] == 1:
        return "there is only one ad"
    if report["policy"] == "uniform" and not report["holdout"]:
        return "this is an even split"
    return "all traffic is held out" if report["holdout"] == 1 else None


def _rounded(amount: float, report: Mapping[str, Any], rounding: str = ROUND_HALF_UP) -> str:
    """An amount of the goal. No estimate here is good for more than two digits."""
    amount = float(Context(2, rounding).create_decimal(amount))
    if report["goal"] == "revenue":
        return with_currency(format(round(amount, 2), ",.12g"), report)
    return f"{amount:,.0f}"


def _what_is_left(report: Mapping[str, Any]) -> Iterator[str]:
    """Whether one can stop, and if not, what it would take."""
    proof, most = report["proof"], report["most_to_gain"]
    if report["winner"]:
        yield f"{report['winner']} has been the winner since {as_utc(report['winner_since'])} UTC"
    elif most == 0 and not report["tie"]:
        yield "Going by how much these ads differ, no other is likely to be better than the leader"
    elif most and not report["tie"]:
        # Where audiences like different ads, no single winner is wanted.
        is_advised = not (proof or report["audiences"])
        advice = " With `prove`, the campaign would spend traffic to settle that." * is_advised
        yield f"Another ad may still be up to {as_share(most)} better than the leader.{advice}"
    if proof and proof["cost"] is not None:
        cost = f"{_rounded(proof['cost'], report)} {'in ' * (report['goal'] == 'revenue')}"
        yield f"Testing has cost about {cost}{report['goal']}, against showing only the best ad"
    if proof and proof["shows_needed"]:
        shows = float(Context(2).create_decimal(proof["shows_needed"]))
        yield f"A winner or a tie needs about {shows:,.0f} more shows"
    if report["is_young"] and not report["winner"]:
        yield f"With so few {events_of(report)}, only a large lead can win yet"


def _withdrawals(report: Mapping[str, Any]) -> Iterator[str]:
    if withdrawn := report["winner_withdrawn"]:
        when, why = as_utc(withdrawn["at"]), withdrawn["reason"]
        yield f"Withdrawn: {withdrawn['arm']} was the winner until {when} UTC, when {why}"
    if when := as_utc(report["lift_withdrawn_at"]):
        yield f"Withdrawn: a gain stood as proven until {when} UTC, when more shows put it lower"


def findings(report: Mapping[str, Any]) -> Iterator[str]:
    yield report["verdict"]
    yield from _what_is_left(report)
    yield from _withdrawals(report)
    if audiences := report["audiences"]:
        some = [f"{each['best']} for {each['attribute']} {each['value']}" for each in audiences]
        if (more := len(some) - _MOST_AUDIENCES) > 0:
            some[_MOST_AUDIENCES:] = [f"and {more} more"]
        yield f"Some audiences have another best ad: {'; '.join(some)}"
    for key, what in (("tastes", "which ads do well"), ("base_rate", "the rate of all ads")):
        if names := [" × ".join(each["names"]) for each in report["attributes"] if each[key]]:
            yield f"Attributes that change {what}: {', '.join(names)}"
    shown = "shown" if report["goal"] == "clicks" else "tracked_shown"
    if (waiting := report[shown] - report["judged_shown"]) > 0 and report["horizon_seconds"]:
        latest, span = counted(waiting, "show"), as_span(report["horizon_seconds"])
        events = events_of(report)
        usual = report[f"{events.removesuffix('s')}_delay_seconds"]["p90"]
        is_unusual = usual and report["horizon_seconds"] > _FAR_LONGER * usual
        whose = " for an ad that is slow or has had few" if is_unusual else ""
        yield f"Not judged yet: the latest {latest}, as {events} may take {span}{whose}"


def with_currency(amount: str, report: Mapping[str, Any]) -> str:
    """An amount of revenue."""
    if report["mixed_currencies"]:
        return f"{amount} in mixed currencies"
    return f"{amount} {report['currency']}" if report["currency"] else amount


def events_of(report: Mapping[str, Any]) -> str:
    """The feedback that brings the campaign's goal."""
    return "clicks" if report["goal"] == "clicks" else "conversions"


def has_conversions(report: Mapping[str, Any]) -> bool:
    """Whether the campaign counts them, or once did."""
    return bool(report["conversion_window"] or report["tracked_shown"])


def lift_in_words(report: Mapping[str, Any]) -> tuple[str, str, str]:
    """Its name, its value if it has one, and then its interval or the reason why it has none."""
    goal, lift = report["goal"], report["lift"]
    name = "Lift over an even split" if goal == "clicks" else f"Lift in {goal} over an even split"
    if lift:
        interval = f"{as_change(lift['low'])} to {as_change(lift['high'])}"
        source = ", estimated with no holdout" * (report["lift_source"] == "model")
        return name, as_change(lift["value"]), interval + source
    if report["mixed_currencies"] and goal == "revenue":
        return name, "", "the currencies are mixed"
    if report["lift_obstacle"]:
        return name, "", f"it takes a holdout, since {_OBSTACLES[report['lift_obstacle']]}"
    if why := _why_no_other_split(report):
        return name, "", why
    if report["shown"] and not report["judged_shown"]:
        return name, "", f"waiting for slow {events_of(report)}"
    return name, "", f"too few {events_of(report)} to tell"


def position_name(position: Mapping[str, Any]) -> str:
    return f"slot {position['slot']}" if position["slot"] else "a lone ad"


def worth_in_words(position: Mapping[str, Any]) -> tuple[str, str]:
    """With its range. Both are empty if it is not known, and the best position has no range."""
    worth, low, high = (position[key] for key in ("worth", "worth_low", "worth_high"))
    if worth is None:
        return "", ""
    return f"{worth:.0%}", f"{100 * low:.0f}–{high:.0%}" * (low < high)


def bookkeeping(report: Mapping[str, Any]) -> Iterator[str]:
    """What became of the records."""
    yield from _feedback(report, "click")
    if has_conversions(report):
        yield from _feedback(report, "conversion")
        if (untracked := report["shown"] - report["tracked_shown"]) > 0:
            yield f"Not in the conversion figures: {untracked:,} shows with no conversion window"
    if others := [f"{report[key]:,} {label}" for key, label in _NOT_COUNTED.items() if report[key]]:
        yield "Not counted: " + ", ".join(others)
    if causes := report["skipped_by_cause"]:
        why = (f"{n:,} {_CAUSES.get(cause, f'of the type {cause}')}" for cause, n in causes.items())
        yield "Skipped: " + ", ".join(why)
    if replaced := report["time_replaced"]:
        yield f"Timed by arrival: {replaced:,} clicks whose timestamp was unreadable or too late"


def _feedback(report: Mapping[str, Any], event: str) -> Iterator[str]:
    delay, outcomes = report[f"{event}_delay_seconds"], report[f"{event}_outcomes"]
    if delay["median"] is not None:
        half, most = as_span(delay["median"]), as_span(delay["p90"])
        yield f"{event.title()} delay: half within {half}, 90% within {most}"
    yield f"{event.title()}s: " + ", ".join(f"{n:,} {name}" for name, n in outcomes.items())
