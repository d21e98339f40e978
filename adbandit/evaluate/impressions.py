"""Which rows of a log are one show, and which shows are the slots of one impression."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adbandit.evaluate.events import rows_with_a_show
from adbandit.evaluate.log import Log, Note
from schemas.tables.column import Column
from schemas.tables.numbers import is_blank
from worker.core.table import Floats, Ints, Mask

# Exports that overlap repeat a row once or twice. An id that does so more often is a placeholder.
_MOST_COPIES = 5
_STANDARD_ERRORS = 3


class Ids(NamedTuple):
    column: Column
    are_sure: bool
    """In an export, each was really sent, even if it is "null", and each row is a show."""
    events: Column | None
    """What tells the rows of shows from those of rewards, if the log has it."""


def by_impression(log: Log, ids: Ids, is_known: Mask, has_times: bool, on_note: Note) -> Log:
    """In order of time, with the slots of each impression together, and no show twice."""
    keys = id_keys(ids.column, ids.are_sure)
    if (keys < 0).all() and not ids.events:
        return log.by_time()
    if not has_times:
        log = replace(log, times=np.zeros(len(log), np.int64))
    written_times = log.times
    if not ids.are_sure:
        log = _rewards_at_their_shows(log, keys, ids)
    impressions = _first_rows(keys, log.times)
    if again := (log.times != log.times[_first_rows(keys)]).sum():
        on_note(f"An id at another time counts as an ad shown again ({again:,} of the rows).")
    order = np.lexsort((written_times, log.rewards, log.arms, log.slots, impressions, log.times))
    if ids.events:
        shows = _first_rows(keys, log.slots, log.arms)
        order = order[rows_with_a_show(ids.events, ids.column, shows, on_note)[order]]
    log = log.where(order)

    is_same_show = _as_above(impressions[order]) & _as_above(log.slots) & _as_above(log.arms)
    if is_same_show.any():
        is_copy = is_same_show & _as_above(log.rewards)
        if log.goal != "clicks":
            # Two orders may have one amount.
            is_copy &= _as_above(written_times[order])
        _refuse_placeholders(ids, is_same_show, is_copy & ~log.clicked, order)
        log = _one_row_per_show(log, is_same_show, is_copy, on_note)
        order = order[~is_same_show]

    rows = np.arange(len(log))
    follows = _as_above(impressions[order]) & ~_as_above(log.slots)
    log = replace(
        log,
        earlier_slots=rows - np.maximum.accumulate(np.where(follows, 0, rows)),
        times=log.times if has_times else impressions[order],
    )
    return _without_earlier_ads(log, ~is_known[order])


def id_keys(ids: Column, are_sure: bool = False) -> Ints:
    """A number for each row's id. It is negative, and the row's own, if no other row shares it."""
    # Most ids come once, and a million of them as text would cost more than the rest of the log.
    values, codes = ids.encode(fewest_rows=2)
    blanks = [n for n, each in enumerate(values) if (not each if are_sure else is_blank(each))]
    stands_alone = np.isin(codes, [-1, *blanks])
    return np.where(stands_alone, -1 - np.arange(len(codes)), codes)


def _first_rows(*columns: Ints) -> Ints:
    """For each row, the first one that is the same in all these columns."""
    order = np.lexsort(columns)
    starts = ~np.all([_as_above(each[order]) for each in columns], axis=0)
    firsts = np.empty_like(order)
    firsts[order] = order[starts][starts.cumsum() - 1]
    return firsts


def _as_above(column: Ints | Floats) -> Mask:
    return np.append(False, column[1:] == column[:-1])


def _refuse_placeholders(ids: Ids, is_same_show: Mask, is_idle_copy: Mask, order: Ints) -> None:
    firsts = np.flatnonzero(~is_same_show)
    copies = np.add.reduceat(is_idle_copy, firsts, dtype=np.int64)
    if copies.max() > _MOST_COPIES and not (ids.are_sure or ids.events):
        raise ids.column.refuse_row(
            order[firsts[copies.argmax()]],
            "is in too many rows to be one impression's id. Leave such cells empty, or give "
            "--column impression_id= to count every row",
        )


def _one_row_per_show(log: Log, is_same_show: Mask, is_copy: Mask, on_note: Note) -> Log:
    """A join with a table of clicks or orders gives a show one row for each of them."""
    if copies := is_copy.sum():
        on_note(f"{copies:,} rows are copies of others, and are left out.")
    if more := is_same_show.sum() - copies:
        on_note(f"Another reward for the same show is added to it ({more:,} of the rows).")
    firsts = np.flatnonzero(~is_same_show)
    return replace(
        log.where(firsts),
        rewards=np.add.reduceat(log.rewards * ~is_copy, firsts),
        clicked=np.logical_or.reduceat(log.clicked, firsts),
    )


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
    if ids.events or (later.all() and not first.all()):
        return replace(log, times=earliest[shows])
    error = log.clicked.std() * np.sqrt(1 / len(later) + 1 / len(first))
    if later.mean() - first.mean() > _STANDARD_ERRORS * error:
        raise ids.column.refuse_row(
            int(is_later.argmax()),
            "comes again later, and some such rows look like clicks and others like shows. Give "
            "--column time= to join the rows of each id, or --column impression_id= to count each",
        )
    return log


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
