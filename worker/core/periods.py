"""Counts over time in bounded space: the older a period is, the longer it gets.

A period is 2^k seconds long and starts at a multiple of its length. Periods therefore nest, and
folding often, seldom or in any order gives the same rows. A year takes about 140 periods.
"""

import numpy as np

from worker.core.table import DIMENSIONS, Ints, Table

DAY_SECONDS = 86_400
# Two periods merge once the merged one would have ended this many of its own lengths ago.
_PERIODS_PER_DOUBLING = 6


def period_lengths(seconds: Ints, now: int) -> Ints:
    """The length of the period that holds each of these times."""
    longest = np.maximum((now - seconds) // _PERIODS_PER_DOUBLING, 1)
    length = np.int64(1) << (np.frexp(longest)[1] - 1)
    end = (seconds | (length - 1)) + 1
    too_young = now - end < _PERIODS_PER_DOUBLING * length
    return np.asarray(np.where(too_young, np.maximum(length >> 1, 1), length), np.int64)


def by_period(table: Table, now: int) -> Table:
    """Merge rows into the periods that they belong to at `now`."""
    seconds = table["second"]
    return table.replace(second=seconds & -period_lengths(seconds, now)).summed()


def by_day(table: Table) -> Table:
    """Merge rows of one second each, or of whole days, into UTC days per arm."""
    days = table["second"] // DAY_SECONDS * DAY_SECONDS
    dropped = {name: 0 for name in DIMENSIONS if name not in ("second", "arm")}
    return table.replace(second=days, **dropped).summed()
