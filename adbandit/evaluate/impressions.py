"""Which rows of a log are the slots of one impression."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from adbandit.evaluate.log import Log
from adbandit.evaluate.source import Cells
from worker.core.table import Floats, Ints, Mask


def by_impression(
    log: Log, ids: Cells, is_known: Mask, has_times: bool, on_note: Callable[[str], None]
) -> Log:
    """In order of time, with the slots of each impression together, and no show twice."""
    # An id that comes again at another time is another impression.
    impressions = _numbers(ids, log.times * has_times)
    if has_times and (again := (impressions != _numbers(ids, log.times * 0)).sum()):
        on_note(f"An id at another time counts as an ad shown again ({again:,} of the rows).")
    order = np.lexsort((log.rewards, log.arms, log.slots, impressions, log.times * has_times))
    log, impressions, is_known = log.where(order), impressions[order], is_known[order]

    def as_above(column: Ints | Floats) -> Mask:
        return np.append(False, column[1:] == column[:-1])

    is_same = as_above(impressions) & as_above(log.slots) & as_above(log.arms)
    if is_same.any():
        # A join with a table of clicks or orders gives a show one row for each of them.
        is_copy, firsts = is_same & as_above(log.rewards), np.flatnonzero(~is_same)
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


def _numbers(ids: Cells, times: Ints) -> Ints:
    """The first row that has each row's id and time. A row without an id stands alone."""
    # Sorting 64-bit hashes is several times quicker than a dict of a million texts.
    hashes = np.fromiter(map(hash, map(str, ids.values)), np.int64)[ids.codes] ^ times
    _, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
    is_missing = np.array([value is None or value == "" for value in ids.values])[ids.codes]
    return np.where(is_missing, np.arange(len(hashes)), firsts[places])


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
