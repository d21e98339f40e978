"""Reports as terminal tables and as CSV."""

import csv
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Literal

from rich.console import Group, RenderableType
from rich.table import Table

from adbandit.report.campaign import Report
from adbandit.report.wording import as_chance, as_span
from adbandit.terminal import table, text
from schemas.values import printable

_COUNTS = ("arm", "shown", "clicks", "rate", "rate_low", "rate_high")
_LIKE_FOR_LIKE = ("like_for_like", "like_for_like_low", "like_for_like_high")
_CSV_COLUMNS = {
    "arms": (*_COUNTS, "chance_best", "share", "paused", *_LIKE_FOR_LIKE),
    "days": ("day", *_COUNTS),
    "by": ("attribute", "value", *_COUNTS, "chance_best"),
}
_NAMES = ("arm", "attribute", "value")
_MOST_AUDIENCES = 5

# Many locales split a row at semicolons, whatever the quotes say.
_FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[=+\-@])')
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NUMBER_OR_DATE = re.compile(rf"(?=.*\d)[-\d.,:/%$€£ ]*(({_MONTH}|e\+?)[-\d.,/ ]*)?", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"0|[1-9]\d{0,10}")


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


def write_csv(reports: Sequence[Report], rows: Literal["arms", "days", "by"] = "arms") -> None:
    columns = _CSV_COLUMNS[rows]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["campaign", *columns])
    for report in reports:
        shared = report["by"] if rows == "by" else {"rows": report[rows]}
        for row in shared["rows"]:
            cells = shared | row
            cells |= {name: _as_text(cells[name]) for name in _NAMES if cells.get(name)}
            writer.writerow([_as_text(report["campaign"]), *(cells[name] for name in columns)])


def _as_text(name: str) -> str:
    """A spreadsheet leaves a cell alone if a quote comes first."""
    name = _FORMULA_START.sub(r"\1'", printable(name))
    altered = _NUMBER_OR_DATE.fullmatch(name) and not _PLAIN_NUMBER.fullmatch(name)
    return "'" + name if altered else name


def _parts(report: Report) -> Iterator[RenderableType]:
    return _days(report) if "days" in report else _campaign(report)


def _count_cells(row: Report) -> list[str]:
    return [f"{row['shown']:,}", f"{row['clicks']:,}", *_rate_cells(row, "rate")]


def _rate_cells(row: Report, name: str) -> list[str]:
    if row[name] is None:
        return ["", ""]
    return [f"{row[name]:.2%}", f"{100 * row[f'{name}_low']:.2f}–{row[f'{name}_high']:.2%}"]


def _days(report: Report) -> Iterator[RenderableType]:
    yield text(
        f"{report['campaign']}: {report['shown']:,} shown, {report['clicks']:,} clicks", "bold"
    )
    days = table("Day (UTC)", "Ad", "Shown", "Clicks", "Rate", "95% interval", left=2)
    for row in report["days"]:
        days.add_row(row["day"], text(row["arm"]), *_count_cells(row))
    yield days


def _campaign(report: Report) -> Iterator[RenderableType]:
    totals = f"{report['shown']:,} shown, {report['clicks']:,} clicks"
    yield text(f"{report['campaign']} ({report['policy']}): {totals}", "bold")
    yield _arms(report)
    if "by" in report:
        yield Group(text(""), _values(report["by"]))
    elif report["segments"]:
        yield Group(text(""), _segments(report["segments"]))
    yield text("")
    yield from map(text, _facts(report))
    yield from (text(f"Warning: {warning}", "yellow") for warning in report["warnings"])


def _arms(report: Report) -> RenderableType:
    headings = "Like for\nlike", "95% interval", "Chance\nbest", "Share\nnow"
    arms = _narrow_table("Ad", "Shown", "Clicks", "Rate", *headings)
    for row in report["arms"]:
        style = "dim" if row["paused"] else "green" if row["arm"] == report["winner"] else ""
        chance = "paused" if row["paused"] else as_chance(row["chance_best"])
        rates = *_count_cells(row)[:-1], *_rate_cells(row, "like_for_like")
        arms.add_row(text(row["arm"]), *rates, chance, f"{row['share']:.1%}", style=style)
    return arms


def _segments(rows: list[Report]) -> RenderableType:
    headings = "Segment", "Best ad", "Most shown", "Chance best", "Shown", "Clicks"
    segments = _narrow_table(*headings, left=3)
    for row in rows:
        names = (text(row[key] or "") for key in ("segment", "best", "most_shown"))
        counts = f"{row['shown']:,}", f"{row['clicks']:,}"
        segments.add_row(*names, as_chance(row["chance_best"]), *counts)
    return segments


def _values(by: Report) -> RenderableType:
    headings = "Ad", "Shown", "Clicks", "Rate", "95% interval", "Chance best"
    values = _narrow_table(printable(by["attribute"]), *headings, left=2)
    for row in by["rows"]:
        names = text(row["value"] or "(unknown)"), text(row["arm"])
        values.add_row(*names, *_count_cells(row), as_chance(row["chance_best"]))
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
    if (waiting := report["shown"] - report["judged_shown"]) > 0 and report["horizon_seconds"]:
        span = as_span(report["horizon_seconds"])
        yield f"Not judged yet: the latest {waiting:,} shows, as clicks may take {span}"


def _facts(report: Report) -> Iterator[str]:
    yield from _findings(report)
    if lift := report["lift"]:
        yield "Lift over an even split: {value:+.1%} ({low:+.1%} to {high:+.1%})".format_map(lift)
    elif report["holdout"]:
        yield "Lift over an even split: too few clicks to tell"
    delay = report["click_delay_seconds"]
    if delay["median"] is not None:
        half, most = as_span(delay["median"]), as_span(delay["p90"])
        yield f"Click delay: half within {half}, 90% within {most}"
    yield "Clicks: " + ", ".join(f"{n:,} {name}" for name, n in report["click_outcomes"].items())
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
