"""Counts over time in bounded space: the older a period is, the longer it gets.

A period is 2^k seconds long and starts at a multiple of its length. Periods therefore nest, and
folding often, seldom or in any order gives the same rows. A year takes about 140 periods.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from schemas.limits import DAYS_KEPT
from worker.core.table import TOTALS, Ints, Mask, Table

DAY_SECONDS = 86_400
# Two periods merge once the merged one would have ended this many of its own lengths ago.
_PERIODS_PER_DOUBLING = 6
# A smaller table is sorted whole in less time than it takes to find the periods that change.
_FEWEST_ROWS_TO_SPLIT = 4000


def period_lengths(seconds: Ints, now: int) -> Ints:
    """The length of the period that holds each of these times."""
    longest = np.maximum((now - seconds) // _PERIODS_PER_DOUBLING, 1)
    length = np.int64(1) << (np.frexp(longest)[1] - 1)
    end = (seconds | (length - 1)) + 1
    too_young = now - end < _PERIODS_PER_DOUBLING * length
    return np.asarray(np.where(too_young, np.maximum(length >> 1, 1), length), np.int64)


def period_starts(seconds: Ints, now: int) -> Ints:
    return seconds & -period_lengths(seconds, now)


def day_starts(seconds: Ints) -> Ints:
    return seconds // DAY_SECONDS * DAY_SECONDS


def in_periods(table: Table, now: int) -> Table:
    return table.replace(second=period_starts(table["second"], now))


def by_period(table: Table, now: int) -> Table:
    """Merge rows into the periods that they belong to at `now`."""
    return in_periods(table.without("cohort"), now).summed()


def by_day(table: Table, now: int) -> Table:
    """Merge rows of one second each, or of whole days, into the UTC days per arm that are kept."""
    kept = {name: table[name] for name in ("arm", "tracked", *TOTALS) if name in table}
    days = Table(kept | {"second": day_starts(table["second"])}).summed()
    return days.where(is_kept(days["second"], now))


def by_cohort(table: Table, _now: int) -> Table:
    """Merge the rows that have a cohort into lifetime sums.

    These have no time. Their `second` repeats the cohort, so that each is stored by itself.
    """
    if "cohort" not in table:
        return Table.of()
    rows = table.where((table["cohort"] > 0) & (table["rival"] == 0))
    rows = rows.without("restricted", "rival", "lineup", "wins", "losses")
    return rows.replace(second=rows["cohort"]).summed()


def changing_periods(starts: Ints, recent: Table, now: int) -> list[int]:
    """Of the periods with these starts, those that merge by `now` or gain one of the rows."""
    merged = period_starts(starts, now)
    growing = np.concatenate([merged[merged != starts], period_starts(recent["second"], now)])
    return list(starts[np.isin(merged, growing, kind="sort")].tolist())


def changing_days(starts: Ints, recent: Table, now: int) -> list[int]:
    """Of the days with these starts, those that are too old by `now` or gain one of the rows."""
    growing = np.isin(starts, day_starts(recent["second"]), kind="sort")
    return list(starts[growing | ~is_kept(starts, now)].tolist())


def changing_cohorts(starts: Ints, recent: Table, _now: int) -> list[int]:
    """Version 0.2.0 kept all cohorts under the start 0, whose rows may belong to any other."""
    return list(starts.tolist()) if "cohort" in recent or 0 in starts else []


def is_kept(days: Ints, now: int) -> Mask:
    return days > now - DAYS_KEPT * DAY_SECONDS


class Folding(NamedTuple):
    """How one of a tally's tables takes in recent rows."""

    merge: Callable[[Table, int], Table]
    changing: Callable[[Ints, Table, int], list[int]]

    def fold(self, table: Table, recent: Table, now: int) -> Table:
        """`table` is the result of an earlier fold."""
        if len(table) < _FEWEST_ROWS_TO_SPLIT:
            return self.merge(Table.joined(table, recent), now)
        periods = table.split()
        changing = self.changing(np.fromiter(periods, np.int64), recent, now)
        periods |= self.merge(Table.joined(*map(periods.pop, changing), recent), now).split()
        return Table.joined(*(periods[start] for start in sorted(periods)))


FOLDINGS = {
    "timeline": Folding(by_period, changing_periods),
    "days": Folding(by_day, changing_days),
    "cohorts": Folding(by_cohort, changing_cohorts),
}
"""By the name of the table in a tally."""
