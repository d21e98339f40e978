"""Reports as terminal tables."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table

from adbandit.report.campaign import Report, has_conversions, has_flight
from adbandit.report.counts import RATE_KEYS
from adbandit.report.wording import as_chance, as_span
from adbandit.terminal import table, text
from schemas.campaign import Goal
from schemas.values import printable

_HEADINGS: dict[Goal, tuple[str, str]] = {
    "clicks": ("Clicks", "Rate"),
    "conversions": ("Conversions", "Rate"),
    "revenue": ("Revenue", "Per 1,000\nshows"),
}
_MOST_AUDIENCES = 5


def as_tables(reports: Sequence[Report], pipeline: Report) -> RenderableType:
    parts = [part for report in reports for part in (*_parts(report), text(""))]
    if not reports:
        parts.append(text("There are no campaigns. Create one with `adbandit campaign create`."))
    lag = pipeline["lag"]
    behind = (
        f"{lag['impressions']:,} impressions, {lag['feedback']:,} feedback"
        if lag
        else f"unknown ({pipeline['kafka_error']})"
    )
    style = "dim" if pipeline["workers"] else "yellow"
    parts.append(text(f"Workers: {pipeline['workers']}. Lag: {behind}.", style))
    if reasons := pipeline["dead_letters"]:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items())
        which = "The newest dead letters" if pipeline["more_dead_letters"] else "Dead letters"
        advice = "`adbandit dead-letters list` says why"
        parts.append(text(f"{which} of the last day: {counts}. {advice}.", "yellow"))
    elif error := pipeline["dead_letters_error"]:
        parts.append(text(f"Dead letters: unknown ({error}).", "dim"))
    return Group(*parts)


def _parts(report: Report) -> Iterator[RenderableType]:
    return _days(report) if "days" in report else _campaign(report)


def _amount(row: Report, measure: Goal) -> str:
    return f"{row[measure]:,.2f}" if measure == "revenue" else f"{row[measure]:,}"


def _cells(row: Report, measure: Goal) -> list[str]:
    """The amount, its rate, and the interval of that."""
    return [_amount(row, measure), *_rate_cells(row, RATE_KEYS[measure], measure)]


def _rate_cells(row: Report, name: str, measure: Goal) -> list[str]:
    value, low, high = row[name], row[f"{name}_low"], row[f"{name}_high"]
    if value is None:
        return ["", ""]
    if measure == "revenue":
        return [f"{value:,.2f}", f"{low:,.2f}–{high:,.2f}"]
    digits = 2 if measure == "clicks" else 3
    return [f"{value:.{digits}%}", f"{100 * low:.{digits}f}–{high:.{digits}%}"]


def _totals(report: Report) -> str:
    totals = f"{report['shown']:,} shown, {report['clicks']:,} clicks"
    if has_conversions(report):
        totals += f", {report['conversions']:,} conversions, revenue {report['revenue']:,.2f}"
    return totals


def _days(report: Report) -> Iterator[RenderableType]:
    yield text(f"{report['campaign']}: {_totals(report)}", "bold")
    days = table("Day (UTC)", "Ad", "Shown", "Clicks", "Rate", "95% interval", left=2)
    for row in report["days"]:
        days.add_row(row["day"], text(row["arm"]), f"{row['shown']:,}", *_cells(row, "clicks"))
    yield days
    if has_conversions(report):
        yield Group(text(""), _orders(report["days"], {"day": "Day (UTC)", "arm": "Ad"}))
    yield from map(text, _unlisted(report))


def _campaign(report: Report) -> Iterator[RenderableType]:
    goal = "" if report["goal"] == "clicks" else f", for {report['goal']}"
    yield text(f"{report['campaign']} ({report['policy']}{goal}): {_totals(report)}", "bold")
    for each in _tables(report):
        yield Group(each, text(""))
    yield from map(text, _facts(report))
    yield from (text(f"Warning: {warning}", "yellow") for warning in report["warnings"])


def _tables(report: Report) -> Iterator[RenderableType]:
    yield _arms(report)
    if has_conversions(report):
        yield _orders(report["arms"], {"arm": "Ad"})
    if flights := list(filter(has_flight, report["arms"])):
        yield _flights(flights)
    if "by" in report:
        yield _values(report["by"], report["goal"])
    elif report["segments"]:
        yield _segments(report["segments"], report["goal"])


def _arms(report: Report) -> RenderableType:
    goal, headings = (
        report["goal"],
        ("Like for\nlike", "95% interval", "Chance\nbest", "Share\nnow"),
    )
    arms = _narrow_table("Ad", "Shown", *_HEADINGS[goal], *headings)
    for row in report["arms"]:
        is_running = row["status"] == "running"
        style = "dim" if not is_running else "green" if row["arm"] == report["winner"] else ""
        chance = as_chance(row["chance_best"]) if is_running else row["status"]
        cells = (
            f"{row['shown']:,}",
            *_cells(row, goal)[:2],
            *_rate_cells(row, "like_for_like", goal),
        )
        arms.add_row(text(row["arm"]), *cells, chance, f"{row['share']:.1%}", style=style)
    return arms


def _orders(rows: list[Report], names: dict[str, str]) -> RenderableType:
    """`names` has the key and the heading of each column that says what a row is."""
    headings = "Clicks", "Conversions", *_HEADINGS["revenue"], "95% interval"
    orders = _narrow_table(*names.values(), *headings, left=len(names))
    for row in rows:
        counts = f"{row['clicks']:,}", f"{row['conversions']:,}"
        orders.add_row(*(text(row[key]) for key in names), *counts, *_cells(row, "revenue"))
    return orders


def _flights(rows: list[Report]) -> RenderableType:
    flights = _narrow_table("Ad", "Starts (UTC)", "Ends (UTC)", "Min share")
    for row in rows:
        times = ((row[key] or "")[:19].replace("T", " ") for key in ("starts", "ends"))
        flights.add_row(
            text(row["arm"]), *times, f"{row['min_share']:.1%}" * (row["min_share"] > 0)
        )
    return flights


def _segments(rows: list[Report], goal: Goal) -> RenderableType:
    headings = "Segment", "Best ad", "Most shown", "Chance best", "Shown", _HEADINGS[goal][0]
    segments = _narrow_table(*headings, left=3)
    for row in rows:
        names = (text(row[key] or "") for key in ("segment", "best", "most_shown"))
        counts = f"{row['shown']:,}", _amount(row, goal)
        segments.add_row(*names, as_chance(row["chance_best"]), *counts)
    return segments


def _values(by: Report, goal: Goal) -> RenderableType:
    headings = "Ad", "Shown", *_HEADINGS[goal], "95% interval", "Chance best"
    values = _narrow_table(printable(by["attribute"]), *headings, left=2)
    for row in by["rows"]:
        names = text(row["value"] or "(unknown)"), text(row["arm"])
        cells = f"{row['shown']:,}", *_cells(row, goal)
        values.add_row(*names, *cells, as_chance(row["chance_best"]))
    return values


def _narrow_table(*headings: str, left: int = 1) -> Table:
    """Where the terminal is narrow, names are folded, and numbers are never."""
    result = table(*headings, left=left)
    result.padding = (0, 0, 0, 1)
    for column in result.columns[left:]:
        column.no_wrap = True
    return result


def _findings(report: Report) -> Iterator[str]:
    yield report["verdict"]
    if audiences := report["audiences"]:
        some = [f"{each['best']} for {each['attribute']} {each['value']}" for each in audiences]
        if (more := len(some) - _MOST_AUDIENCES) > 0:
            some[_MOST_AUDIENCES:] = [f"and {more} more"]
        yield f"Some audiences have another best ad: {'; '.join(some)}"
    for key, what in (("tastes", "which ads do well"), ("base_rate", "the rate of all ads")):
        if names := [" × ".join(each["names"]) for each in report["attributes"] if each[key]]:
            yield f"Attributes that change {what}: {', '.join(names)}"
    shown, events = (
        ("shown", "clicks") if report["goal"] == "clicks" else ("tracked_shown", "conversions")
    )
    if (waiting := report[shown] - report["judged_shown"]) > 0 and report["horizon_seconds"]:
        span = as_span(report["horizon_seconds"])
        yield f"Not judged yet: the latest {waiting:,} shows, as {events} may take {span}"


def _facts(report: Report) -> Iterator[str]:
    yield from _findings(report)
    goal = report["goal"]
    label = "Lift over an even split" if goal == "clicks" else f"Lift in {goal} over an even split"
    if lift := report["lift"]:
        yield label + ": {value:+.1%} ({low:+.1%} to {high:+.1%})".format_map(lift)
    elif report["holdout"]:
        yield f"{label}: too few {'clicks' if goal == 'clicks' else 'conversions'} to tell"
    if positions := report["positions"]:
        names = (f"slot {each['slot']}" if each["slot"] else "a lone ad" for each in positions)
        worths = (
            f"{name} {each['worth']:.0%}" for name, each in zip(names, positions, strict=True)
        )
        yield f"Worth of each position: {', '.join(worths)}. Like for like is in the best one."
    yield from _feedback(report, "click")
    if has_conversions(report):
        yield from _feedback(report, "conversion")
        if (untracked := report["shown"] - report["tracked_shown"]) > 0:
            yield f"Not in the conversion figures: {untracked:,} shows with no conversion window"
    labels = {
        "stale": "stale",
        "not_shown": "not shown",
        "no_arm": "with no ad",
        "repeated": "repeated",
        "skipped": "skipped",
    }
    if others := [f"{report[key]:,} {label}" for key, label in labels.items() if report[key]]:
        yield "Not counted: " + ", ".join(others)
    if replaced := report["time_replaced"]:
        yield f"Timed by arrival: {replaced:,} clicks whose timestamp was unreadable or too late"
    yield from _unlisted(report)


def _feedback(report: Report, event: str) -> Iterator[str]:
    delay, outcomes = report[f"{event}_delay_seconds"], report[f"{event}_outcomes"]
    if delay["median"] is not None:
        half, most = as_span(delay["median"]), as_span(delay["p90"])
        yield f"{event.title()} delay: half within {half}, 90% within {most}"
    yield f"{event.title()}s: " + ", ".join(f"{n:,} {name}" for name, n in outcomes.items())


def _unlisted(report: Report) -> Iterator[str]:
    if count := report["unlisted_arms"]:
        yield f"Removed ads: {count:,}. They count in the totals, and `--removed` lists them."
