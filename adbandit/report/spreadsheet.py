"""Reports as CSV."""

import csv
import re
import sys
from collections.abc import Sequence
from typing import Literal

from adbandit.report.campaign import Report, has_flight
from adbandit.report.sentences import has_conversions
from schemas.values import printable

_COUNTS = ("arm", "shown", "clicks", "rate", "rate_low", "rate_high")
_LIKE_FOR_LIKE = ("like_for_like", "like_for_like_low", "like_for_like_high")
_COLUMNS = {
    "arms": (*_COUNTS, "chance_best", "share", "paused", *_LIKE_FOR_LIKE),
    "days": ("day", *_COUNTS),
    "by": ("attribute", "value", *_COUNTS, "chance_best"),
}
_CONVERSIONS = (
    *("goal", "tracked_shown"),
    *("conversions", "conversion_rate", "conversion_rate_low", "conversion_rate_high"),
    *("revenue", "revenue_per_thousand", "revenue_per_thousand_low", "revenue_per_thousand_high"),
)
_FLIGHTS = ("status", "starts", "ends", "min_share")
_NAMES = ("arm", "attribute", "value")

# Many locales split a row at semicolons, whatever the quotes say.
_FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[=+\-@])')
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NUMBER_OR_DATE = re.compile(rf"(?=.*\d)[-\d.,:/%$€£ ]*(({_MONTH}|e\+?)[-\d.,/ ]*)?", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"0|[1-9]\d{0,10}")


def write_csv(reports: Sequence[Report], rows: Literal["arms", "days", "by"] = "arms") -> None:
    """The columns for conversions and for flights come last, and only if some campaign has them."""
    columns = _COLUMNS[rows] + _CONVERSIONS * any(map(has_conversions, reports))
    arms = [arm for report in reports for arm in report["arms"]] if rows == "arms" else []
    columns += _FLIGHTS * any(has_flight(arm) or arm["status"] == "removed" for arm in arms)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["campaign", *columns])
    for report in reports:
        shared = report["by"] if rows == "by" else {"rows": report[rows]}
        for row in shared["rows"]:
            cells = {"goal": report["goal"]} | shared | row
            cells |= {name: _as_text(cells[name]) for name in _NAMES if cells.get(name)}
            writer.writerow([_as_text(report["campaign"]), *(cells[name] for name in columns)])


def _as_text(name: str) -> str:
    """A spreadsheet leaves a cell alone if a quote comes first."""
    name = _FORMULA_START.sub(r"\1'", printable(name))
    altered = _NUMBER_OR_DATE.fullmatch(name) and not _PLAIN_NUMBER.fullmatch(name)
    return "'" + name if altered else name
