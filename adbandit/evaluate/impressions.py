"""Which rows of a log are the slots of one impression."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adbandit.evaluate.log import Log
from schemas.tables.numbers import is_blank
from schemas.tables.table import Column
from worker.core.table import Floats, Ints, Mask

# Exports that overlap repeat a row once or twice. An id that does so more often is a placeholder.
_MOST_COPIES = 5
_STANDARD_ERRORS = 3


class Ids(NamedTuple):
    column: Column
    are_sure: bool
    """In an export, each was really sent, even if it is "null", and each row is a show."""
    join_events: bool
    """Whether the log is known to give rewards rows of their own."""


def by_impression(
    log: Log, ids: Ids, is_known: Mask, has_times: bool, on_note: Callable[[str], None]
) -> Log:
    """In order of time, with the slots of each impression together, and no show twice."""
    values, codes = ids.column.values, ids.column.codes
    has_id = np.array([bool(each) if ids.are_sure else not is_blank(each) for each in values])
    # A row without an id stands alone.
    keys = np.where(has_id[codes], codes, -1 - np.arange(len(log)))
    written_times = log.times * has_times
    if has_times and not ids.are_sure:
        log = _rewards_at_their_shows(log, keys, ids)
    impressions = _first_rows(keys, log.times * has_times)
    if has_times and (again := (impressions != _first_rows(keys)).sum()):
        on_note(f"An id at another time counts as an ad shown again ({again:,} of the rows).")
    order = np.lexsort(
        (written_times, log.rewards, log.arms, log.slots, impressions, log.times * has_times)
    )
    log, impressions, is_known = log.where(order), impressions[order], is_known[order]

    def as_above(column: Ints | Floats) -> Mask:
        return np.append(False, column[1:] == column[:-1])

    is_same = as_above(impressions) & as_above(log.slots) & as_above(log.arms)
    if is_same.any():
        # A join with a table of clicks or orders gives a show one row for each of them.
        is_copy, firsts = is_same & as_above(log.rewards), np.flatnonzero(~is_same)
        if log.goal != "clicks":
            is_copy &= as_above(written_times[order])
        unrewarded = np.add.reduceat(is_copy & ~log.clicked, firsts, dtype=np.int64)
        if not (ids.are_sure or ids.join_events) and unrewarded.max() > _MOST_COPIES:
            raise ids.column.refuse(
                codes[order[firsts[unrewarded.argmax()]]],
                "is in too many rows to be one impression's id. Leave such cells empty, or give "
                "--column impression_id= to count every row",
            )
        if copies := is_copy.sum():
            on_note(f"{copies:,} rows are copies of others, and are left out.")
        if more := is_same.sum() - copies:
            on_note(f"Another reward for the same show is added to it ({more:,} of the rows).")
        rewards = np.add.reduceat(log.rewards * ~is_copy, firsts)
        clicked = np.logical_or.reduceat(log.clicked, firsts)
        log = replace(log.where(firsts), rewards=rewards, clicked=clicked)
        impressions, is_known = impressions[firsts], is_known[firsts]
    follows, rows = as_above(impressions) & ~as_above(log.slots), np.arange(len(log))
    earlier_slots = rows - np.maximum.accumulate(np.where(follows, 0, rows))
    log = replace(log, earlier_slots=earlier_slots, times=log.times if has_times else impressions)
    return _without_earlier_ads(log, ~is_known)


def _rewards_at_their_shows(log: Log, keys: Ints, ids: Ids) -> Log:
    """A later row of a show is its click or order if all such rows have one, and else a show.

    Where the first rows all have a reward too, the later ones prove nothing.
    """
    shows = _first_rows(keys, log.slots, log.arms)
    earliest = log.times.copy()
    np.minimum.at(earliest, shows, log.times)
    is_later = log.times > earliest[shows]
    later, first = log.clicked[is_later], log.clicked[~is_later]
    if not len(later):
        return log
    if ids.join_events or (later.all() and not first.all()):
        return replace(log, times=earliest[shows])
    error = log.clicked.std() * np.sqrt(1 / len(later) + 1 / len(first))
    if later.mean() - first.mean() > _STANDARD_ERRORS * error:
        raise ids.column.refuse(
            ids.column.codes[is_later.argmax()],
            "comes again later, and some such rows look like clicks and others like shows. Give "
            "--column time= to join the rows of each id, or --column impression_id= to count each",
        )
    return log


def _first_rows(*columns: Ints) -> Ints:
    """For each row, the first one that is the same in all these columns."""
    order = np.lexsort(columns)
    starts = np.append(True, np.any([np.diff(each[order]) != 0 for each in columns], axis=0))
    firsts = np.empty_like(order)
    firsts[order] = order[starts][starts.cumsum() - 1]
    return firsts


def _without_earlier_ads(log: Log, is_unknown: Mask) -> Log:
    """Where the eligible ads are unknown, a slot was drawn among all that the earlier ones left."""
    sets, eligible, ads = log.sets, log.eligible.copy(), len(log.names)
    for depth in range(1, log.earlier_slots.max() + 1):
        rows = np.flatnonzero(is_unknown & (log.earlier_slots == depth))
        pairs, codes = np.unique(eligible[rows - 1] * ads + log.arms[rows - 1], return_inverse=True)
        left = sets[pairs // ads] & (np.arange(ads) != (pairs % ads)[:, None])
        eligible[rows], sets = len(sets) + codes, np.vstack([sets, left])
        # A page that shows one ad twice was not drawn in that way.
        twice = rows[~sets[eligible[rows], log.arms[rows]]]
        eligible[twice] = log.eligible[twice]
    return replace(log, sets=sets, eligible=eligible)
