"""Whole-number measures by named dimensions, held by column."""

import math
from functools import cache
from itertools import compress
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from schemas.limits import MAX_SLOTS

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Column = NDArray[Any]
"""Whole numbers as they are counted. A policy's view of them may have fractions."""

CLICK_TOTALS = ("shown", "clicks")
TOTALS = (*CLICK_TOTALS, "conversions", "revenue")
"""The measures that every table has, and that are also summed per arm for operators."""
BASKET_MEASURES = ("converted", "paid", "log_revenue")
"""All the orders of one show are its basket. These count the baskets and those that had revenue,
and add up the logarithms of that revenue in LOG_UNITs, which no single huge order can swamp."""
LOG_UNIT = 16

# Viewers are expanded into about this many pairs at a time, which keeps the arrays small.
_PAIRS_AT_ONCE = 1_000_000
# Counting in an array of every possible pair beats sorting, unless few of its places are used.
_MOST_PLACES_PER_PAIR = 32


class Columns:
    """It is never changed in place, so it can be shared.

    A column that it does not hold is zero, so a campaign pays only for those that it uses. The
    first dimension is always held.
    """

    DIMENSIONS: ClassVar[tuple[str, ...]]
    MEASURES: ClassVar[tuple[str, ...]]
    NAMES: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        cls.NAMES = (*cls.DIMENSIONS, *cls.MEASURES)

    def __init__(self, columns: dict[str, Column]) -> None:
        self.columns = columns

    @classmethod
    def of(cls, rows: int = 0, **columns: ArrayLike) -> Self:
        if strangers := columns.keys() - cls.NAMES:
            raise KeyError(min(strangers))
        table = cls({name: np.zeros(rows, np.int64) for name in (cls.NAMES[0], *columns)})
        for name, values in columns.items():
            table[name][:] = values
        return table

    @classmethod
    def from_cells(cls, cells: ArrayLike, amounts: ArrayLike) -> Self:
        """Each cell is the index of a measure, followed by a value for each dimension."""
        keys = np.asarray(cells, np.int64).reshape(-1, 1 + len(cls.DIMENSIONS))
        measure, amounts = keys[:, 0], np.asarray(amounts, np.int64)
        _, _, *is_used = np.logical_or.reduce(keys).tolist()
        used = compress(enumerate(cls.DIMENSIONS, start=1), [True, *is_used])
        columns = {name: keys[:, place].copy() for place, name in used}
        for index in np.bincount(measure).nonzero()[0].tolist():
            columns[cls.MEASURES[index]] = amounts * (measure == index)
        return cls(columns)

    @classmethod
    def joined(cls, *tables: Self) -> Self:
        full = [table for table in tables if len(table)]
        if len(full) < 2:
            return full[0] if full else cls.of()
        names = set[str]().union(*(table.columns for table in full))
        return cls({name: np.concatenate([table[name] for table in full]) for name in names})

    def __len__(self) -> int:
        return len(self.columns[self.NAMES[0]])

    def __contains__(self, name: str) -> bool:
        """If not, the column is surely zero."""
        return name in self.columns

    def __getitem__(self, name: str) -> Column:
        if name in self.columns or name not in self.NAMES:
            return self.columns[name]
        return np.zeros(len(self), np.int64)

    def equals(self, other: Self) -> bool:
        return all(np.array_equal(self[name], other[name]) for name in self.columns | other.columns)

    def rows(self, *names: str) -> list[Any]:
        return list(np.array([self[name] for name in names or self.NAMES]).T.tolist())

    def where(self, mask: Mask) -> Self:
        return type(self)({name: column[mask] for name, column in self.columns.items()})

    def replace(self, **columns: Column) -> Self:
        return type(self)(self.columns | columns)

    def scaled(self, factor: Floats | float, *measures: str) -> Self:
        return self.replace(**{name: self[name] * factor for name in measures if name in self})

    def without(self, *names: str) -> Self:
        """With these columns set to zero."""
        return type(self)({n: column for n, column in self.columns.items() if n not in names})

    def summed(self) -> Self:
        """One row for each combination of dimensions that has anything, in their order."""
        measures = [name for name in self.MEASURES if name in self.columns]
        if not len(self) or not measures:
            return self.of()
        dimensions = {name: self.columns[name] for name in self.DIMENSIONS if name in self.columns}
        keys = _sort_keys(list(dimensions.values()))
        order = keys.argsort(kind="stable")
        keys = keys[order]
        [firsts] = np.concatenate(([True], keys[1:] != keys[:-1])).nonzero()
        sums = {name: np.add.reduceat(self.columns[name][order], firsts) for name in measures}
        has_any, order = np.logical_or.reduce(list(sums.values())), order[firsts]
        merged = type(self)({name: column[order] for name, column in dimensions.items()} | sums)
        return merged if has_any.all() else merged.where(has_any)

    def split(self) -> dict[int, Self]:
        """Of a summed table: the rows for each number in the first dimension, without a copy."""
        starts, sizes = _runs(self[self.NAMES[0]])
        spans = zip(starts.tolist(), sizes.tolist(), sizes.cumsum().tolist(), strict=True)
        return {
            start: type(self)({n: column[end - size : end] for n, column in self.columns.items()})
            for start, size, end in spans
        }


AnyTable = TypeVar("AnyTable", bound=Columns)


def _sort_keys(dimensions: list[Ints]) -> Ints:
    """One number for each row, which sorts as its dimensions do."""
    keys, limit = dimensions[0], int(dimensions[0].max()) + 1
    for column in dimensions[1:]:
        size = int(column.max()) + 1
        if limit * size >= 2**63:
            keys, limit = np.unique(keys, return_inverse=True)[1], len(keys)
        keys, limit = keys * size + column, limit * size
    return keys


def _runs(column: Ints) -> tuple[Ints, Ints]:
    """Each run of equal numbers: the number, and how long the run is."""
    is_first = np.ones(len(column) + 1, bool)
    np.not_equal(column[1:], column[:-1], out=is_first[1:-1])
    [edges] = is_first.nonzero()
    return column[edges[:-1]], edges[1:] - edges[:-1]


class Table(Columns):
    """Counts over time. A click or a conversion counts in the second in which its ad was shown.

    `restricted` is 1 where not every active ad was eligible. `extra_weight` is the shows' weights,
    less one UNIT_WEIGHT for each, so it is zero without context. `wins` and `losses` come from
    restricted shows that were clicked, as worker/core/duels.py explains, and only their rows have
    a `rival`. Only the other rows have a `lineup`, which tells which ads were active.

    `tracked` is 1 where conversions could count. Their rows have a `basket`, which is a class of
    size, and their `wins` and `losses` are those of baskets and not of clicks.
    """

    DIMENSIONS = (
        *("second", "arm", "holdout", "restricted", "rival", "lineup"),
        *("slot", "tracked", "cohort", "basket"),
    )
    MEASURES = (*TOTALS, *BASKET_MEASURES, "extra_weight", "wins", "losses")

    def periods(self) -> tuple[Ints, Ints]:
        """Of a table that is oldest first: each `second` that it has, and how many rows have it."""
        return _runs(self["second"])

    def strata(self, period: Ints) -> tuple[Ints, Ints, Ints]:
        """A stratum is one slot under one line-up in one period. They go by period, oldest first.

        From each row's period: each row's stratum, and each stratum's period and a number that is
        the same for the same line-up and slot.
        """
        setting = self["lineup"] * (MAX_SLOTS + 1) + self["slot"]
        if not setting.any():
            periods = np.arange(period.max(initial=-1) + 1)
            return period, periods, np.zeros_like(periods)
        size = setting.max() + 1
        keys, stratum = np.unique(period * size + setting, return_inverse=True)
        return stratum, keys // size, keys % size


class Pairs(Columns):
    """Lifetime counts of the viewers who had both of two values, where `value` ≤ `other`.

    A value paired with itself gives its own counts. These are all that a regression needs.
    The other columns are those of `Table`.
    """

    DIMENSIONS = ("arm", "value", "other", "slot", "tracked")
    MEASURES = (*TOTALS, *BASKET_MEASURES)

    @classmethod
    def kind(cls, slot: int, tracked: bool) -> int:
        """Plus a measure's index, this says in one number what a viewer's row adds to."""
        return (2 * slot + tracked) * len(cls.MEASURES)

    @classmethod
    def of_viewers(cls, rows: Ints) -> Self:
        """Each row is a kind, an amount, an arm, and a show's context.

        Zeros pad the contexts to one length.
        """
        step = _PAIRS_AT_ONCE // len(_pairings(rows.shape[1] - 3)[0])
        if len(rows) > step:
            parts = (cls.of_viewers(rows[at : at + step]) for at in range(0, len(rows), step))
            return cls.joined(*parts).summed()
        columns = np.ascontiguousarray(rows.T, np.int64)
        (kind, amount, arm), values = columns[:3], columns[3:]
        kinds = np.bincount(kind).nonzero()[0]
        size, (first, second) = int(values.max()) + 1, _pairings(len(values))
        shape = int(arm.max()) + 1, size, size
        keys = ((arm * size + values) * size)[first] + values[second]
        places, distinct = math.prod(shape), None
        if len(kinds) * places > _MOST_PLACES_PER_PAIR * keys.size:
            distinct, index = np.unique(keys, return_inverse=True)
            places, keys = len(distinct), index.reshape(keys.shape)
        keys += kinds.searchsorted(kind) * places
        sums = np.zeros((len(kinds), places), np.int64)
        np.add.at(sums.ravel(), keys.ravel(), np.tile(amount, len(first)))
        used = np.flatnonzero(sums.any(axis=0))
        where = np.unravel_index(used if distinct is None else distinct[used], shape)
        tables: dict[int, dict[str, Column]] = {}
        for each, amounts in zip(kinds.tolist(), sums[:, used], strict=True):
            setting, measure = divmod(each, len(cls.MEASURES))
            table = tables.setdefault(setting, dict(zip(cls.DIMENSIONS, where, strict=False)))
            table[cls.MEASURES[measure]] = amounts
            for name, number in zip(("slot", "tracked"), divmod(setting, 2), strict=True):
                if number:
                    table[name] = np.full(len(used), number)
        pairs = cls.joined(*map(cls, tables.values()))
        return pairs.where(pairs["other"] > 0)


@cache
def _pairings(length: int) -> tuple[Ints, ...]:
    """Each place in a context with itself, and with every later place."""
    return tuple(np.triu_indices(length))
