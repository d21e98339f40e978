"""Reports as terminal tables and as CSV."""

import csv
import re
import sys
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType

from adbandit.report.campaign import Report
from adbandit.terminal import table, text
from schemas.values import printable

_COUNTS = ("arm", "shown", "clicks", "rate", "rate_low", "rate_high")

# Many locales split a row at semicolons, whatever the quotes say.
_FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[=+\-@])')
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NUMBER_OR_DATE = re.compile(rf"(?=.*\d)[-\d.,:/%$€£ ]*(({_MONTH}|e\+?)[-\d.,/ ]*)?", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"0|[1-9]\d{0,10}")


def as_tables(reports: Sequence[Report], pipeline: Report) -> RenderableType:
    parts = [p for r in reports for p in (*(_days(r) if "days" in r else _campaign(r)), text(""))]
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


def write_csv(reports: Sequence[Report], by_day: bool) -> None:
    columns = ("day", *_COUNTS) if by_day else (*_COUNTS, "chance_best", "share", "paused")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["campaign", *columns])
    for report in reports:
        for row in report["days" if by_day else "arms"]:
            cells = row | {"arm": _as_text(row["arm"])}
            writer.writerow([_as_text(report["campaign"]), *(cells[name] for name in columns)])


def _as_text(name: str) -> str:
    """A spreadsheet leaves a cell alone if a quote comes first."""
    name = _FORMULA_START.sub(r"\1'", printable(name))
    altered = _NUMBER_OR_DATE.fullmatch(name) and not _PLAIN_NUMBER.fullmatch(name)
    return "'" + name if altered else name


def _count_cells(row: Report) -> list[str]:
    cells = [f"{row['shown']:,}", f"{row['clicks']:,}"]
    if row["rate"] is None:
        return [*cells, "", ""]
    return [*cells, f"{row['rate']:.2%}", f"{row['rate_low']:.2%}–{row['rate_high']:.2%}"]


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
    arms = table("Ad", "Shown", "Clicks", "Rate", "95% interval", "Chance best", "Share now")
    for row in report["arms"]:
        style = "dim" if row["paused"] else "green" if row["arm"] == report["winner"] else ""
        chance = "paused" if row["paused"] else f"{row['chance_best']:.1%}"
        arms.add_row(
            text(row["arm"]), *_count_cells(row), chance, f"{row['share']:.1%}", style=style
        )
    yield arms
    if report["segments"]:
        segments = table("Segment", "Most shown now", "Shown", "Clicks", left=2)
        for row in report["segments"]:
            names = text(row["segment"]), text(row["most_shown"])
            segments.add_row(*names, f"{row['shown']:,}", f"{row['clicks']:,}")
        yield Group(text(""), segments)
    yield text("")
    yield from map(text, _facts(report))
    yield from (text(f"Warning: {warning}", "yellow") for warning in report["warnings"])


def _facts(report: Report) -> Iterator[str]:
    if report["winner"]:
        yield f"Winner: {report['winner']}, with 95% confidence"
    if lift := report["lift"]:
        yield "Lift over an even split: {value:+.1%} ({low:+.1%} to {high:+.1%})".format_map(lift)
    elif report["holdout"]:
        yield "Lift over an even split: too few clicks to tell"
    delay = report["click_delay_seconds"]
    if delay["median"] is not None:
        yield f"Click delay: half within {_span(delay['median'])}, 90% within {_span(delay['p90'])}"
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


def _span(seconds: float) -> str:
    return f"{max(seconds, 1):.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
