"""From a file with a row per ad shown, to a `Log`."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from adbandit.evaluate import one_per_show
from adbandit.evaluate.columns import LogColumns, find_columns, find_header
from adbandit.evaluate.earnings import read_rewards, require_one_currency
from adbandit.evaluate.events import find_events
from adbandit.evaluate.false_ads import refuse_false_ads
from adbandit.evaluate.impressions import Ids, by_impression
from adbandit.evaluate.labels import Ads, read_ads, read_attribute, read_slots
from adbandit.evaluate.log import Log, Note
from adbandit.evaluate.split import example_split, with_split
from schemas.campaign import Goal
from schemas.errors import UserError
from schemas.tables.column import Column
from schemas.tables.headings import listed
from schemas.tables.numbers import read_numbers
from schemas.tables.table import TableFile
from schemas.tables.times import read_times
from worker.core.table import Floats, Ints, Mask

# 0.03 may stand for one in 34.
_ROUNDING = 0.035
# With this many rows of each kind, their standing together is no chance.
_PLAINLY_SORTED = 10


class LogOptions(NamedTuple):
    """What the user says of a log, with --column, --reward, --split and --decimal."""

    mappings: Sequence[str] = ()
    goal: Goal | None = None
    split: Sequence[str] = ()
    decimal: str | None = None


def read_log(
    path: Path,
    mappings: Sequence[str] = (),
    goal: Goal | None = None,
    on_note: Note = lambda _: None,
    split: Sequence[str] = (),
    decimal: str | None = None,
    needs_probabilities: bool = False,
) -> Log:
    with closing(TableFile(path)) as table:
        log = log_of(table, LogOptions(mappings, goal, split, decimal), on_note)
        if needs_probabilities and not log.has_probabilities:
            raise UserError(
                f"{path}: no column is known to hold the chance that the ad had. Name it with "
                "--column probability=NAME, or state the test's fixed split, as in --split even or "
                f"{example_split(log)}. The columns are "
                f"{listed(find_header(table, mappings).cells)}"
            )
    return log


def log_of(table: TableFile, options: LogOptions, on_note: Note) -> Log:
    header = find_header(table, options.mappings)
    try:
        headings = [cell.strip() for cell in header.cells]
        columns = find_columns(headings, options.mappings, options.goal)
    except UserError as error:
        raise UserError(f"{table.path}: {error}") from None
    read = table.columns(header, columns.numbers)
    ours = {name: read[number] for name, number in columns.ours.items()}
    signs = {name: [read[n] for n in numbers] for name, numbers in columns.signs.items()}
    one_per_show.refuse_counts(signs.get("impressions", []), ours["reward"])
    for note in columns.notes:
        on_note(note)

    context = {name: read[number] for name, number in columns.context.items()}
    ads = read_ads(ours["arm"], ours.get("eligible_arms"), columns.is_export)
    log = _as_written(ads, ours, context, columns, options.decimal, on_note)
    require_one_currency(signs.get("currency", []), log)
    has_times = "time" in ours
    events = find_events(signs["event"], ours) if "event" in signs else None
    if "impression_id" in ours:
        ids = Ids(ours["impression_id"], columns.is_export, events)
        log = by_impression(log, ids, ads.is_known, has_times, on_note)
    else:
        one_per_show.refuse_click_rows(signs.get("impression_id", []), log)
        if "impressions" in signs:
            one_per_show.refuse_periods(ours.get("time"), signs.get("period", []), log)
        log = log.by_time()
    if options.split:
        log = with_split(log, options.split, has_times)
    if not columns.is_export:
        refuse_false_ads(log, ours["arm"], ads.arms, on_note)
    if not has_times and (key := _sorted_by(log)):
        on_note(f"The rows have no time and are sorted by {key}, so they are shuffled.")
        shuffled = np.random.default_rng(0).permutation(len(log))
        log = replace(log.where(shuffled), times=np.arange(len(log)))
    return log if options.split else _unrounded(log)


def _as_written(
    ads: Ads,
    ours: dict[str, Column],
    context: dict[str, Column],
    columns: LogColumns,
    decimal: str | None,
    on_note: Note,
) -> Log:
    """The rows in the file's order."""
    rows = len(ads.arms)
    goal, rewards = read_rewards(ours, columns, decimal, on_note)
    attributes = {
        name: read_attribute(each, columns.is_export, name in columns.categories, on_note)
        for name, each in context.items()
    }

    def flags(name: str) -> Mask:
        if name not in ours:
            return np.zeros(rows, bool)
        return (read_numbers(ours[name]) > 0)[ours[name].codes]

    holdout = flags("holdout")
    if "policy" in ours:
        holdout |= ours["policy"].each(lambda name: name.strip().lower() in ("uniform", "random"))
    times: Ints = read_times(ours["time"], ours.get("date")) if "time" in ours else np.arange(rows)
    return Log(
        goal=goal,
        names=ads.names,
        sets=ads.sets,
        eligible=ads.eligible,
        arms=ads.arms,
        rewards=rewards,
        clicked=(rewards > 0) | (flags("clicked") & (goal != "clicks")),
        probabilities=_probabilities(ours.get("probability"), rows),
        times=times,
        slots=read_slots(ours["slot"]) if "slot" in ours else np.zeros(rows, np.int64),
        earlier_slots=np.zeros(rows, np.int64),
        holdout=holdout,
        window_open=flags("window_open"),
        context={name: each for name, each in attributes.items() if np.ptp(each.values)},
    )


def _sorted_by(log: Log) -> str | None:
    """What a spreadsheet has plainly sorted the rows by, if their order is not that of time."""
    if log.earlier_slots.any():
        return None
    steps, rewarded = np.diff(log.rewards), np.count_nonzero(log.rewards)
    if min(rewarded, len(log) - rewarded) >= _PLAINLY_SORTED and steps.min() * steps.max() >= 0:
        return "reward"
    # Without probabilities, the ads may really have run one after another.
    shown = np.unique(log.arms, return_counts=True)[1]
    is_grouped = np.count_nonzero(np.diff(log.arms)) == len(shown) - 1 > 0
    return "ad" if is_grouped and shown.min() >= _PLAINLY_SORTED and log.has_probabilities else None


def _probabilities(column: Column | None, rows: int) -> Floats:
    if not column:
        return np.full(rows, np.nan)
    numbers = read_numbers(column)
    if len(bad := np.flatnonzero(~((numbers > 0) & (numbers <= 1)))):
        raise column.refuse(bad[0], "is not a probability, which is above 0 and at most 1")
    return numbers[column.codes]


def _unrounded(log: Log) -> Log:
    """An even split gets its exact probabilities, so that 0.33 for a third does not mislead."""
    exact = 1 / log.choices
    if not np.allclose(log.probabilities, exact, rtol=_ROUNDING, atol=0):
        return log
    is_one_for_each_size = len(np.unique(log.probabilities)) == len(np.unique(exact))
    return replace(log, probabilities=exact) if is_one_for_each_size else log
