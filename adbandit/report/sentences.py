"""What `stats` and the dashboard say of a campaign's report, beside its tables."""

from collections.abc import Iterator, Mapping
from typing import Any

from adbandit.report.figures import as_chance, as_change, as_share, as_span, counted

_MOST_AUDIENCES = 5
# A horizon that is this many times the usual delay needs explaining.
_FAR_LONGER = 20
_NOT_COUNTED = {
    "stale": "stale",
    "not_shown": "not shown",
    "no_arm": "with no ad",
    "repeated": "repeated",
    "skipped": "skipped",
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
        return f"No ad is running, so impressions get no ad{so_far}."
    if not report["shown"]:
        return "No ad has been shown yet."
    if report["mixed_currencies"] and report["goal"] == "revenue":
        return "The orders are in several currencies, so the ads cannot be compared by revenue."
    standing, gain = _standing(report, running), _gain(report)
    return f"{standing}; {gain}." if gain else f"{standing}."


def _standing(report: Mapping[str, Any], running: list[Mapping[str, Any]]) -> str:
    if len(running) == 1:
        return f"“{running[0]['arm']}” is the only ad that is running"
    if not (leader := next((arm for arm in running if arm["arm"] == report["leader"]), None)):
        return f"It is too early to tell which of the {len(running):,} ads is best"
    name, share = f"“{leader['arm']}”", f"gets {as_share(leader['share'])} of the shows"
    if report["winner"]:
        return f"{name} is the winner and {share}"
    chance = f"its chance of being best is {as_chance(leader['chance_best'])}"
    return f"{name} leads ({chance}) and {share}"


def _gain(report: Mapping[str, Any]) -> str | None:
    lift, goal = report["lift"], report["goal"]
    if report["policy"] == "uniform" or (report["holdout"] == 1 and not lift):
        return None
    if not lift:
        if report["holdout"]:
            return "the gain over an even split is not known yet"
        return "a holdout would measure the gain over an even split"
    if lift["low"] <= 0 <= lift["high"]:
        return f"the gain over an even split is {lift['value']:+.0%} so far, which may be chance"
    # The estimate is not good for more than two digits.
    amount = format(float(format(abs(report["gain"]), ".2g")), ",.12g")
    amount = with_currency(amount, report) if goal == "revenue" else amount
    more = "more" if lift["value"] > 0 else "less" if goal == "revenue" else "fewer"
    earned = f"about {amount} {more} {'in ' * (goal == 'revenue')}{goal} ({lift['value']:+.0%})"
    return f"the campaign has earned {earned} than an even split would have"


def findings(report: Mapping[str, Any]) -> Iterator[str]:
    yield report["verdict"]
    if report["is_young"] and not report["winner"]:
        yield "The intervals are wide until it is known how much rates move from minute to minute"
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
        return name, as_change(lift["value"]), interval
    if report["mixed_currencies"] and goal == "revenue":
        return name, "", "the currencies are mixed"
    if not report["holdout"]:
        return name, "", "it takes a holdout"
    if report["holdout"] == 1:
        return name, "", "all traffic is held out"
    if report["shown"] and not report["judged_shown"]:
        return name, "", f"waiting for slow {events_of(report)}"
    return name, "", f"too few {events_of(report)} to tell"


def position_name(position: Mapping[str, Any]) -> str:
    return f"slot {position['slot']}" if position["slot"] else "a lone ad"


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
