"""Refusing a file whose rows are not one for each ad shown, but totals or events."""

import math
import re
import shlex

import numpy as np

from adbandit.evaluate.columns import SHOWS
from adbandit.evaluate.log import Log
from schemas.tables.column import Column
from schemas.tables.headings import word_of
from schemas.tables.numbers import is_blank, plain_number

_TOTALS = (
    "so the rows look like totals. This needs one row for each ad shown. If that is what the rows "
    "are, give --column impressions="
)
_COUNT = re.compile(r"\s*(\d[\d\s.,']{0,18}?)([.,]00?)?\s*")
_SHOW_EVENT = re.compile("(ad|page)?(imp(ression)?|view(ed)?|shown?|served?|sen[dt]|exposure)")
_REWARD_EVENT = re.compile("(ad)?(click(ed)?|conversion|purchase|order)")
_HOUR_MS = 3_600_000
# More than one viewer is likely to have to their name.
_LARGE_COUNT = 50
# With fewer rows than this, a pattern among them may be chance.
_FEWEST_ROWS = 5
_NEARLY_ALL = 0.9


def refuse_counts(counts: list[Column], reward: Column) -> None:
    """A column such as `views` may also describe the viewer, so there the rewards must agree."""
    for column in counts:
        found = map(_COUNT.fullmatch, column.values)
        sizes = np.array([int(re.sub(r"\D", "", each[1])) if each else 0 for each in found], float)
        earned = [0 if is_blank(value) else plain_number(value) for value in reward.values]
        is_summed = np.array([each != 0 for each in earned])[reward.codes].mean() >= 0.5 or (
            not {*earned} <= {0, 1} and np.median(sizes[column.codes]) >= _LARGE_COUNT
        )
        if sizes.max() > 1 and (is_summed or re.fullmatch(SHOWS, word_of(column.heading))):
            raise column.refuse(int((sizes > 1).argmax()), f"counts several shows, {_TOTALS}")


def refuse_periods(times: Column, log: Log) -> None:
    """Totals with no count show by having one row for each day or hour, ad and audience."""
    if log.goal == "clicks" or len(log) < _FEWEST_ROWS or (log.times % _HOUR_MS).any():
        return
    keys = [log.times, log.arms, log.slots, *(each.values for each in log.context.values())]
    combinations = math.prod(len(np.unique(key)) for key in keys)
    is_full = len(log.names) > 1 and _NEARLY_ALL * combinations <= len(log) <= combinations
    if is_full and np.unique(keys, axis=1).shape[1] == len(log):
        raise times.error(f"has each day or hour once for each ad, {_TOTALS}")


def has_events(kinds: list[Column], has_ids: bool) -> bool:
    """Whether a column tells the rows of shows from those of rewards. Only ids can join them."""
    for column in kinds:
        words = list(map(word_of, column.values))
        if any(map(_SHOW_EVENT.fullmatch, words)) and any(map(_REWARD_EVENT.fullmatch, words)):
            if has_ids:
                return True
            raise column.error(
                "has shows and their rewards in rows of their own. Name the id that joins them "
                "with --column impression_id=NAME. If each row is an ad shown, give --column event="
            )
    return False


def refuse_click_rows(ids: list[Column], log: Log) -> None:
    """Under some id, each show has one row with no reward, and each reward repeats such a row."""
    for column in ids if log.clicked.sum() >= _FEWEST_ROWS else ():
        keys = column.codes * len(log.names) + log.arms
        shows = np.unique(keys[~log.clicked])
        is_one_each = len(shows) >= _NEARLY_ALL * np.count_nonzero(~log.clicked)
        if is_one_each and np.isin(keys[log.clicked], shows).mean() >= _NEARLY_ALL:
            raise column.error(
                "comes again in each row with a reward, as if those were not shows of their own. "
                f"--column impression_id={shlex.quote(column.heading)} joins them to their shows. "
                "If each row is an ad shown, give --column impression_id="
            )
