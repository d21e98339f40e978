"""Refusing a file whose rows are not one for each ad shown, but totals or clicks."""

import math
import re
import shlex

import numpy as np

from adbandit.evaluate.columns import SHOWS
from adbandit.evaluate.impressions import id_keys
from adbandit.evaluate.log import Log
from schemas.tables.column import Column
from schemas.tables.headings import word_of
from schemas.tables.numbers import is_blank, plain_number
from worker.core.table import Floats

_TOTALS = (
    "so the rows look like totals. This needs one row for each ad shown. If that is what the rows "
    "are, give --column impressions="
)
_COUNT = re.compile(r"\s*(\d[\d\s.,']{0,18}?)([.,]00?)?\s*")
_HOUR_MS = 3_600_000
_LARGE_COUNT = 50
# With fewer rows than this, a pattern among them may be chance.
_FEWEST_ROWS = 5
_NEARLY_ALL = 0.9


def refuse_counts(counts: list[Column], reward: Column) -> None:
    """A column such as `views` may also describe the viewer, so there the rewards must agree."""
    for column in counts:
        sizes = column.each(_count)
        if sizes.max() <= 1:
            continue
        if re.fullmatch(SHOWS, word_of(column.heading)) or _are_sums(reward, sizes):
            raise column.refuse_row(int((sizes > 1).argmax()), f"counts several shows, {_TOTALS}")


def _count(text: str) -> float:
    found = _COUNT.fullmatch(text)
    return float(re.sub(r"\D", "", found[1])) if found else 0


def _are_sums(reward: Column, counts: Floats) -> bool:
    """Most single shows earn nothing, and few viewers have a large count to their name."""
    earned = reward.each(lambda value: 0 if is_blank(value) else plain_number(value))
    if np.mean(earned != 0) >= 0.5:
        return True
    return not {*earned} <= {0, 1} and bool(np.median(counts) >= _LARGE_COUNT)


def refuse_periods(times: Column | None, periods: list[Column], log: Log) -> None:
    """Totals with no count show by having one row for each day or hour, ad and audience."""
    if log.goal == "clicks" or len(log) < _FEWEST_ROWS or len(log.names) < 2:
        return
    candidates = [(column, column.codes) for column in periods]
    if times and not (log.times % _HOUR_MS).any():
        candidates.append((times, log.times))
    for column, when in candidates:
        keys = [when, log.arms, log.slots, *(each.values for each in log.context.values())]
        combinations = math.prod(len(np.unique(key)) for key in keys)
        is_full = _NEARLY_ALL * combinations <= len(log) <= combinations
        if is_full and np.unique(keys, axis=1).shape[1] == len(log):
            raise column.error(f"has each period once for each ad, {_TOTALS}")


def refuse_click_rows(ids: list[Column], log: Log) -> None:
    """Under some id, each show has one row with no reward, and each reward repeats such a row."""
    if log.clicked.sum() < _FEWEST_ROWS:
        return
    for column in ids:
        keys = id_keys(column) * len(log.names) + log.arms
        shows = np.unique(keys[~log.clicked])
        is_one_each = len(shows) >= _NEARLY_ALL * np.count_nonzero(~log.clicked)
        if is_one_each and np.isin(keys[log.clicked], shows).mean() >= _NEARLY_ALL:
            raise column.error(
                "comes again in each row with a reward, as if those were not shows of their own. "
                f"--column impression_id={shlex.quote(column.heading)} joins them to their shows. "
                "If each row is an ad shown, give --column impression_id="
            )
