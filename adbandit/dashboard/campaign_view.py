"""One campaign's part of the page, in the words and figures that it shows."""

from collections.abc import Iterator

from adbandit.dashboard import charts, tables
from adbandit.dashboard.choices import Choices
from adbandit.dashboard.data import Data, Detail
from adbandit.dashboard.overview import View
from adbandit.report import sentences
from adbandit.report.campaign import Report
from adbandit.report.figures import as_amount, as_rate, as_span, as_term, counted
from schemas.printing import printable

_CHARTED_ADS = 8
_IDLE_SECONDS = 120


def campaign_view(data: Data, choices: Choices) -> View:
    detail = data.campaign(choices.campaign, choices.removed)
    report, charted = detail.report, _charted(detail, choices.ad)
    is_stopped = not len(detail.analysis.verdict.active)
    return {
        "campaign": report["campaign"],
        "age_seconds": detail.age_seconds,
        "title": printable(report["campaign"]),
        "terms": list(_terms(report)),
        "summary": printable(report["summary"]),
        "is_stopped": is_stopped or detail.is_in_repair,
        "warnings": list(map(printable, report["warnings"])),
        "tiles": list(_tiles(detail)),
        "findings": list(map(printable, sentences.findings(report))),
        "ads": tables.ads(detail, choices, charted),
        "charts": charts.over_time(detail, charted, choices.ad),
        "audiences": tables.audiences(detail, choices, charted),
        "slots": tables.slots(report),
        "flights": tables.flights(report, choices),
        "bookkeeping": list(sentences.bookkeeping(report)),
    }


def _charted(detail: Detail, chosen: str) -> list[str]:
    """The ads that get a colour: the chosen one, the leader, and the busiest others."""
    arms, first = detail.report["arms"], (chosen, detail.report["leader"])
    ranked = sorted(arms, key=lambda arm: (arm["arm"] not in first, -arm["shown"]))
    wanted = {arm["arm"] for arm in ranked[:_CHARTED_ADS]}
    # In the campaign's own order, so that two ads do not swap colours when one overtakes the other.
    return [arm["arm"] for arm in arms if arm["arm"] in wanted]


def _terms(report: Report) -> Iterator[str]:
    yield f"goal {report['goal']}"
    yield f"policy {report['policy']}"
    yield f"holdout {as_term(report['holdout'])}" if report["holdout"] else "no holdout"
    if report["prove"]:
        yield "prove"
    yield f"window {report['window']}"
    if report["conversion_window"]:
        yield f"conversion window {report['conversion_window']}"


def _tiles(detail: Detail) -> Iterator[View]:
    def tile(label: str, value: str, note: str, is_bad: bool = False) -> View:
        return {"label": label, "value": value, "note": note, "is_bad": is_bad}

    report = detail.report
    shown, tracked = report["shown"], report["tracked_shown"]
    running = sum(arm["status"] == "running" for arm in report["arms"])
    idle = detail.analysis.state.now / 1000 - detail.history.ends.max(initial=0)
    is_idle = shown and idle > _IDLE_SECONDS
    note = f"none for {as_span(idle)}" if is_idle else f"{counted(running, 'ad')} running"
    yield tile("Shown", f"{shown:,}", note)
    if report["no_arm"]:
        yield tile(
            "Got no ad", f"{report['no_arm']:,}", "none was eligible or running", not running
        )
    rate = f"{as_rate(report['clicks'] / shown, 'clicks')} of shows" if shown else ""
    yield tile("Clicks", f"{report['clicks']:,}", rate)
    if sentences.has_conversions(report):
        conversions, revenue = (report[key] / max(tracked, 1) for key in ("conversions", "revenue"))
        note = f"{as_rate(conversions, 'conversions')} of shows"
        yield tile("Conversions", f"{report['conversions']:,}", note)
        note = f"{as_rate(1000 * revenue, 'revenue')} per 1,000 shows"
        amount = sentences.with_currency(as_amount(report["revenue"], "revenue"), report)
        yield tile("Revenue", amount, note)
    name, value, note = sentences.lift_in_words(report)
    yield tile(name, value or "–", note)
