"""Reports as terminal tables."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table

from adbandit.output.terminal import table, text
from adbandit.report import sentences
from adbandit.report.campaign import Report, has_flight
from adbandit.report.counts import RATE_KEYS
from adbandit.report.figures import (
    as_amount,
    as_chance,
    as_share,
    as_term,
    as_utc,
    rate_and_interval,
)
from adbandit.report.problems import dead_letters_sentence
from adbandit.report.sentences import has_conversions
from schemas.campaign import Goal
from schemas.printing import printable

_HEADINGS: dict[Goal, tuple[str, str]] = {
    "clicks": ("Clicks", "Rate"),
    "conversions": ("Conversions", "Rate"),
    "revenue": ("Revenue", "Per 1,000\nshows"),
}


def as_tables(reports: Sequence[Report], pipeline: Report) -> RenderableType:
    parts = [part for report in reports for part in (*_parts(report), text(""))]
    if not reports and not pipeline["lost_campaigns"]:
        parts.append(text("There are no campaigns. Create one with `adbandit campaign create`."))
    return Group(*parts, *_pipeline(pipeline))


def _pipeline(pipeline: Report) -> Iterator[RenderableType]:
    lag, waiting = pipeline["lag"], len(pipeline["waiting"])
    behind = "{impressions:,} impressions, {feedback:,} feedback".format_map(lag) if lag else None
    workers = f"{pipeline['workers']}" + (f" ({waiting} waiting)" if waiting else "")
    yield text(f"Workers: {workers}. Lag: {behind or 'unknown'}.", "dim")
    for problem in pipeline["problems"]:
        yield text(f"{problem['what']} {problem['advice']}", "bold red")
        yield from (text(f"  {worker}", "dim") for worker in problem["workers"])
    if sentence := dead_letters_sentence(pipeline):
        yield text(sentence, "yellow")


def _parts(report: Report) -> Iterator[RenderableType]:
    return _days(report) if "days" in report else _campaign(report)


def _cells(row: Report, measure: Goal) -> list[str]:
    """The amount, its rate, and the interval of that."""
    return [as_amount(row[measure], measure), *rate_and_interval(row, RATE_KEYS[measure], measure)]


def _totals(report: Report) -> str:
    totals = f"{report['shown']:,} shown, {report['clicks']:,} clicks"
    if has_conversions(report):
        revenue = sentences.with_currency(as_amount(report["revenue"], "revenue"), report)
        totals += f", {report['conversions']:,} conversions, revenue {revenue}"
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
    yield Group(text(report["summary"]), text(""))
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
            *rate_and_interval(row, "like_for_like", goal),
        )
        arms.add_row(text(row["arm"]), *cells, chance, as_share(row["share"]), style=style)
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
        times = (as_utc(row[key]) for key in ("starts", "ends"))
        flights.add_row(
            text(row["arm"]), *times, as_term(row["min_share"]) * (row["min_share"] > 0)
        )
    return flights


def _segments(rows: list[Report], goal: Goal) -> RenderableType:
    headings = "Segment", "Best ad", "Most shown", "Chance best", "Shown", _HEADINGS[goal][0]
    segments = _narrow_table(*headings, left=3)
    for row in rows:
        names = (text(row[key] or "") for key in ("segment", "best", "most_shown"))
        counts = f"{row['shown']:,}", as_amount(row[goal], goal)
        segments.add_row(*names, as_chance(row["chance_best"]), *counts)
    return segments


def _values(by: Report, goal: Goal) -> RenderableType:
    headings = "Ad", "Shown", *_HEADINGS[goal], "95% interval", "Chance best"
    values = _narrow_table(printable(by["attribute"]), *headings, left=2)
    for row in by["rows"]:
        value = "(removed ad)" if row["removed"] else row["value"] or "(unknown)"
        names = text(value), text(row["arm"])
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


def _facts(report: Report) -> Iterator[str]:
    yield from sentences.findings(report)
    name, value, detail = sentences.lift_in_words(report)
    if value or report["holdout"] or report["lift_obstacle"]:
        yield f"{name}: {value} ({detail})" if value else f"{name}: {detail}"
    if worths := [_worth(each) for each in report["positions"] if each["worth"] is not None]:
        yield f"Worth of each position: {', '.join(worths)}. Like for like is in the best one."
    yield from sentences.bookkeeping(report)
    yield from _unlisted(report)


def _worth(position: Report) -> str:
    worth, interval = sentences.worth_in_words(position)
    return f"{sentences.position_name(position)} {worth}" + f" ({interval})" * bool(interval)


def _unlisted(report: Report) -> Iterator[str]:
    if count := report["unlisted_arms"]:
        yield f"Removed ads: {count:,}. They count in the totals, and `--removed` lists them."
