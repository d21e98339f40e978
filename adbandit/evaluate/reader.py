"""From a file with a row per ad shown, to a `Log`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from adbandit.evaluate.columns import Columns, find_columns, missing
from adbandit.evaluate.impressions import by_impression
from adbandit.evaluate.labels import read_ads, read_attribute, read_slots
from adbandit.evaluate.log import Log
from adbandit.evaluate.numbers import read_flags, read_numbers
from adbandit.evaluate.source import Cells, is_parquet, open_source
from adbandit.evaluate.times import read_times
from schemas.campaign import Goal
from schemas.errors import UserError
from worker.core.table import Floats, Mask

Note = Callable[[str], None]

# 0.03 may stand for one in 34.
_ROUNDING = 0.035
# Sums of squares must not overflow.
_LARGEST_REWARD = 1e15
# With this many rows of each kind, their standing together is no chance.
_PLAINLY_SORTED = 10


def read_log(
    path: Path,
    mappings: Sequence[str] = (),
    goal: Goal | None = None,
    on_note: Note = lambda _: None,
    needs_probabilities: bool = False,
) -> Log:
    """`mappings` are those of `--column`. `on_note` is told what was guessed or left out."""
    source = open_source(path, mappings)
    try:
        columns = find_columns(source.headings, mappings, goal)
        if needs_probabilities and "probability" not in columns.ours:
            problem = missing(source.headings, "probability", "the chance that the ad had")
            raise UserError(f"{problem}. Without one, `adbandit simulate` can replay an even split")
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    for note in columns.notes:
        on_note(note)
    varied = {column for name, column in columns.ours.items() if name in ("time", "impression_id")}
    read = source.read({*columns.ours.values(), *columns.context.values()}, varied)
    cells = {name: read[column] for name, column in columns.ours.items()}
    if not len(cells["arm"].codes):
        raise UserError(f"{path}: it has headings, but no rows")
    context = {name: read[column] for name, column in columns.context.items()}
    return _log(cells, context, columns, columns.is_export and not is_parquet(path), on_note)


def _log(
    cells: dict[str, Cells],
    context: dict[str, Cells],
    columns: Columns,
    is_protected: bool,
    on_note: Note,
) -> Log:
    ads = read_ads(cells["arm"], cells.get("eligible_arms"), is_protected)
    rows = len(ads.arms)
    goal, rewards = _rewards(cells["reward"], columns.goal, on_note)
    attributes = {name: read_attribute(each, is_protected) for name, each in context.items()}

    def flags(name: str) -> Mask:
        return read_flags(cells[name]) if name in cells else np.zeros(rows, bool)

    log = Log(
        goal=goal,
        names=ads.names,
        sets=ads.sets,
        eligible=ads.eligible,
        arms=ads.arms,
        rewards=rewards,
        clicked=(rewards > 0) | (flags("clicked") & (goal != "clicks")),
        probabilities=_probabilities(cells.get("probability"), rows),
        times=read_times(cells["time"]) if "time" in cells else np.arange(rows),
        slots=read_slots(cells["slot"]) if "slot" in cells else np.zeros(rows, np.int64),
        earlier_slots=np.zeros(rows, np.int64),
        holdout=flags("holdout") | _is_uniform(cells.get("policy"), rows),
        window_open=flags("window_open"),
        context={name: each for name, each in attributes.items() if np.ptp(each.values)},
    )
    if "impression_id" in cells:
        log = by_impression(log, cells["impression_id"], ads.is_known, "time" in cells, on_note)
    elif (np.diff(log.times) < 0).any():
        log = log.where(log.times.argsort(kind="stable"))
    if "time" not in cells and (key := _sorted_by(log)):
        on_note(f"The rows have no time and are sorted by {key}, so they are shuffled.")
        shuffled = np.random.default_rng(0).permutation(len(log))
        log = replace(log.where(shuffled), times=np.arange(len(log)))
    return _unrounded(log)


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


def _rewards(cells: Cells, goal: Goal | None, on_note: Note) -> tuple[Goal, Floats]:
    numbers = read_numbers(cells)
    blank = np.isnan(numbers)
    goal = goal or ("clicks" if np.isin(numbers[~blank], (0, 1)).all() else "revenue")
    if len(bad := np.flatnonzero(np.abs(numbers) > _LARGEST_REWARD)):
        raise cells.refuse(bad[0], "is too large to be a reward")
    if goal == "clicks" and len(bad := np.flatnonzero(~blank & ~np.isin(numbers, (0, 1)))):
        problem = "is not a yes or no, such as 1 or 0. For an amount, use --column revenue=NAME"
        raise cells.refuse(bad[0], problem)
    if blank.any():
        # A join with a table of clicks leaves blanks and no zeros. Beside zeros, a blank is a gap.
        if goal == "clicks" and (numbers == 0).any():
            raise cells.refuse(int(blank.argmax()), "is not a yes or no, such as 1 or 0")
        on_note(f"{blank[cells.codes].sum():,} rows have an empty reward, which counts as 0.")
    return goal, np.where(blank, 0, numbers)[cells.codes]


def _probabilities(cells: Cells | None, rows: int) -> Floats:
    if not cells:
        return np.full(rows, np.nan)
    numbers = read_numbers(cells)
    if len(bad := np.flatnonzero(~((numbers > 0) & (numbers <= 1)))):
        raise cells.refuse(bad[0], "is not a probability, which is above 0 and at most 1")
    return numbers[cells.codes]


def _is_uniform(policies: Cells | None, rows: int) -> Mask:
    if not policies:
        return np.zeros(rows, bool)
    is_uniform = [str(name).strip().lower() in ("uniform", "random") for name in policies.values]
    flags: Mask = np.array(is_uniform)[policies.codes]
    return flags


def _unrounded(log: Log) -> Log:
    """An even split gets its exact probabilities, so that 0.33 for a third does not mislead."""
    exact = 1 / log.choices
    if not np.allclose(log.probabilities, exact, rtol=_ROUNDING, atol=0):
        return log
    is_one_for_each_size = len(np.unique(log.probabilities)) == len(np.unique(exact))
    return replace(log, probabilities=exact) if is_one_for_each_size else log
