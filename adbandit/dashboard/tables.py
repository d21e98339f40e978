"""The page's tables. A cell has a `text`, and may have a smaller `note` under it."""

from collections.abc import Iterable, Sequence
from typing import Any

from adbandit.dashboard.choices import Choices, SortKey, in_order, matches, page_of
from adbandit.dashboard.data import Detail
from adbandit.dashboard.overview import View
from adbandit.report.breakdowns import Audience
from adbandit.report.campaign import Report, has_flight
from adbandit.report.counts import RATE_KEYS, RATE_NAMES
from adbandit.report.figures import (
    as_amount,
    as_chance,
    as_rate,
    as_share,
    as_term,
    as_utc,
    rate_and_interval,
)
from adbandit.report.sentences import has_conversions, position_name, worth_in_words
from schemas.campaign import GOALS, SEGMENT, Goal
from schemas.printing import printable

_ROWS_PER_PAGE = 20
_WHILE_RUNNING = ("chance_best", "share")
# An ad with three shows has an interval that would squeeze all the others flat.
_WIDEST_SCALE = 1.4


def ads(detail: Detail, choices: Choices, charted: list[str]) -> View:
    report = detail.report
    goal, measures = report["goal"], GOALS if has_conversions(report) else GOALS[:1]
    labels: dict[SortKey, str] = {"arm": "Ad", "like_for_like": "Like for like"}
    labels |= {"chance_best": "Chance best", "share": "Share now", "shown": "Shown"}
    labels |= {measure: measure.title() for measure in measures}
    labels["rate"] = RATE_NAMES[goal]
    found = [row for row in report["arms"] if matches(row["arm"], choices.find_ad)]
    rows, pager = page_of(_sorted(found, choices, goal), choices.ads_page, _ROWS_PER_PAGE)
    ranked = [row for row in rows if row["like_for_like"]]
    scale = min(
        max((row["like_for_like_high"] for row in ranked), default=1),
        max((row["like_for_like"] * _WIDEST_SCALE for row in ranked), default=1),
    )

    def cells(row: Report) -> list[View]:
        name, is_running = row["arm"], row["status"] == "running"
        standing = next((key for key in ("winner", "leader") if report[key] == name), None)
        like_for_like = _rate(row, "like_for_like", goal)
        if row["like_for_like"] is not None:
            ends = (row[f"like_for_like{end}"] for end in ("_low", "", "_high"))
            like_for_like["bar"] = [min(end / scale, 1) for end in ends]
        return [
            _ad(name, charted) | {"ad": name, "badge": standing if is_running else row["status"]},
            like_for_like,
            _cell(as_chance(row["chance_best"]) if is_running else ""),
            _cell(as_share(row["share"]) if is_running else ""),
            _cell(f"{row['shown']:,}"),
            *(_cell(as_amount(row[measure], measure)) for measure in measures),
            _rate(row, RATE_KEYS[goal], goal),
        ]

    order = "ascending" if (choices.sort == "arm") != choices.reverse else "descending"
    columns = [
        {"text": label, "sort": key, "order": order if key == choices.sort else None}
        for key, label in labels.items()
    ]
    caption = (
        f"Like for like is the {RATE_NAMES[goal].lower()} that an ad would get if it had all the "
        "traffic. The ranges under the rates are 95% intervals."
    )
    removed = len(detail.analysis.campaign.removed)
    return _table(columns, map(cells, rows), pager) | {"caption": caption, "removed": removed}


def _sorted(rows: list[Report], choices: Choices, goal: Goal) -> list[Report]:
    """Names go up and figures go down, unless reversed. Ads without the figure come last."""
    if choices.sort == "arm":
        return sorted(rows, key=lambda row: in_order(row["arm"]), reverse=choices.reverse)
    key = RATE_KEYS[goal] if choices.sort == "rate" else choices.sort
    sign = 1 if choices.reverse else -1

    def place(row: Report) -> tuple[bool, float, float, int]:
        is_blank = row[key] is None or (key in _WHILE_RUNNING and row["status"] != "running")
        # Chances that read the same would otherwise shuffle their rows at each refresh.
        figure = round(row[key], 3) if key == "chance_best" else row[key] or 0
        return is_blank, sign * figure, -(row["like_for_like"] or 0), -row["shown"]

    return sorted(rows, key=place)


def audiences(detail: Detail, choices: Choices, charted: list[str]) -> View | None:
    """A row for each value of one attribute, with its best ad and each charted ad's rate."""
    analysis, report = detail.analysis, detail.report
    campaign, goal = analysis.campaign, report["goal"]
    names = [name for name in (*campaign.context, SEGMENT) if analysis.tally.values.of(name)]
    if not names:
        return None
    telling = [each["attribute"] for each in report["audiences"]]
    by = next(name for name in (choices.by, *telling, *names) if name in names)
    some, pager = page_of(analysis.breakdowns.by(by), choices.audiences_page, _ROWS_PER_PAGE)
    arms = {name: campaign.arm_index[name] for name in charted if name not in campaign.removed}

    def cells(audience: Audience) -> list[View]:
        best, named = audience.best, _cell("")
        if best is not None:
            chance = f"chance {as_chance(audience.chances[best])}"
            named = _ad(campaign.arms[best], charted) | {"note": chance}
        rates = (
            _rate(analysis.row_of(audience, arm), RATE_KEYS[goal], goal) | {"is_best": arm == best}
            for arm in arms.values()
        )
        label = _cell(audience.label or "(unknown)", f"{audience.shown.sum():,} shown")
        return [label, named, *rates]

    columns = [_cell(by), _cell("Best ad") | {"is_text": True}, *map(_cell, arms)]
    which = "Each ad's" if len(arms) == len(campaign.kept_arms) else "The charted ads'"
    return _table(columns, map(cells, some), pager) | {
        "by": by,
        "attributes": [{"by": name, "text": printable(name)} for name in names],
        "caption": f"{which} {RATE_NAMES[goal].lower()} in each audience, with its 95% interval.",
    }


def slots(report: Report) -> View | None:
    rows = [
        [
            _cell(position_name(each).capitalize()),
            *(_cell(f"{each[measure]:,}") for measure in ("shown", "clicks")),
            _cell(as_rate(each["clicks"] / each["shown"], "clicks")),
            _cell(*worth_in_words(each)),
        ]
        for each in report["positions"]
    ]
    columns = map(_cell, ("Position", "Shown", "Clicks", RATE_NAMES["clicks"], "Worth"))
    return _table(columns, rows) if rows else None


def flights(report: Report, choices: Choices) -> View | None:
    flown = [row for row in report["arms"] if has_flight(row)]
    some, pager = page_of(flown, choices.flights_page, _ROWS_PER_PAGE)
    rows = [
        [
            _cell(row["arm"]) | {"badge": row["status"]},
            *(_cell(as_utc(row[key])) for key in ("starts", "ends")),
            _cell(as_term(row["min_share"]) if row["min_share"] else ""),
            _cell(as_share(row["share"]) if row["status"] == "running" else ""),
        ]
        for row in some
    ]
    columns = map(_cell, ("Ad", "Starts (UTC)", "Ends (UTC)", "Min share", "Share now"))
    return _table(columns, rows, pager) if rows else None


def _table(columns: Iterable[View], rows: Iterable[Sequence[View]], pager: Any = None) -> View:
    return {"columns": list(columns), "rows": list(rows), "pager": pager}


def _cell(text: str, note: str = "") -> View:
    return {"text": printable(text) or "–", "note": note}


def _rate(row: Report, key: str, goal: Goal) -> View:
    return _cell(*rate_and_interval(row, key, goal))


def _ad(name: str, charted: list[str]) -> View:
    return _cell(name) | {"colour": charted.index(name) if name in charted else "other"}
