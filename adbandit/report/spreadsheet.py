"""Reports as CSV."""

import csv
import sys
from collections.abc import Sequence
from typing import Literal

from adbandit.output.cells import as_text
from adbandit.report.campaign import Report, has_flight
from adbandit.report.sentences import has_conversions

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
            cells |= {name: as_text(cells[name]) for name in _NAMES if cells.get(name)}
            writer.writerow([as_text(report["campaign"]), *(cells[name] for name in columns)])
