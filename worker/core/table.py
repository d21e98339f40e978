"""Whole-number measures by named dimensions, held by column."""

import math
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

TOTALS = ("shown", "clicks")
"""The measures that every table has, and that are also summed per arm for operators."""

# Viewers are expanded into about this many pairs at a time, which keeps the arrays small.
_PAIRS_AT_ONCE = 1_000_000
# Counting in an array of every possible pair beats sorting, unless few of its places are used.
_MOST_PLACES_PER_PAIR = 16


class Columns:
    """It is never changed in place, so it can be shared."""

    DIMENSIONS: ClassVar[tuple[str, ...]]
    MEASURES: ClassVar[tuple[str, ...]]
    NAMES: ClassVar[tuple[str, ...]]
    _index: ClassVar[dict[str, int]]

    def __init_subclass__(cls) -> None:
        cls.NAMES = (*cls.DIMENSIONS, *cls.MEASURES)
        cls._index = {name: index for index, name in enumerate(cls.NAMES)}

    def __init__(self, columns: Ints) -> None:
        self.columns = columns

    @classmethod
    def of(cls, rows: int = 0, **columns: ArrayLike) -> Self:
        """A column that is not given is zero."""
        table = cls(np.zeros((len(cls.NAMES), rows), np.int64))
        for name, values in columns.items():
            table[name][:] = values
        return table

    @classmethod
    def from_cells(cls, cells: ArrayLike, amounts: ArrayLike) -> Self:
        """Each cell is the index of a measure, followed by a value for each dimension."""
        first_measure = len(cls.DIMENSIONS)
        keys = np.asarray(cells, np.int64).reshape(-1, 1 + first_measure)
        columns = np.zeros((len(cls.NAMES), len(keys)), np.int64)
        columns[:first_measure] = keys[:, 1:].T
        columns[first_measure + keys[:, 0], np.arange(len(keys))] = amounts
        return cls(columns)

    @classmethod
    def joined(cls, *tables: Self) -> Self:
        return cls(np.concatenate([table.columns for table in tables], axis=1))

    def __len__(self) -> int:
        return int(self.columns.shape[1])

    def __getitem__(self, name: str) -> Ints:
        column: Ints = self.columns[self._index[name]]
        return column

    def rows(self, *names: str) -> list[Any]:
        return list(self.columns[[self._index[name] for name in names or self.NAMES]].T.tolist())

    def where(self, mask: Mask) -> Self:
        return type(self)(self.columns.compress(mask, axis=1))

    def replace(self, **columns: ArrayLike) -> Self:
        replaced = self.columns.copy()
        for name, values in columns.items():
            replaced[self._index[name]] = values
        return type(self)(replaced)

    def summed(self) -> Self:
        """One row for each combination of dimensions that has anything, in their order."""
        if not len(self):
            return self
        first_measure = len(self.DIMENSIONS)
        dimensions = self.columns[:first_measure]
        keys = np.ravel_multi_index(tuple(dimensions), dimensions.max(axis=1) + 1)
        order = keys.argsort(kind="stable")
        keys, columns = keys[order], self.columns.take(order, axis=1)
        firsts = np.flatnonzero(np.concatenate(([True], keys[1:] != keys[:-1])))
        merged = columns.take(firsts, axis=1)
        merged[first_measure:] = np.add.reduceat(columns[first_measure:], firsts, axis=1)
        return type(self)(merged.compress(merged[first_measure:].any(axis=0), axis=1))

    def split(self) -> dict[int, Self]:
        """Of a summed table: the rows for each number in the first dimension, without a copy."""
        starts, sizes = _runs(self.columns[0])
        spans = zip(starts.tolist(), sizes.tolist(), sizes.cumsum().tolist(), strict=True)
        return {start: type(self)(self.columns[:, end - size : end]) for start, size, end in spans}


def _runs(column: Ints) -> tuple[Ints, Ints]:
    """Each run of equal numbers: the number, and how long the run is."""
    is_first = np.ones(len(column) + 1, bool)
    np.not_equal(column[1:], column[:-1], out=is_first[1:-1])
    [edges] = is_first.nonzero()
    return column[edges[:-1]], edges[1:] - edges[:-1]


class Table(Columns):
    """Counts over time. A click counts in the second in which its ad was shown.

    `restricted` is 1 where not every active ad was eligible. `extra_weight` is the shows' weights,
    less one UNIT_WEIGHT for each, so it is zero without context. `wins` and `losses` come from
    restricted shows that were clicked, as worker/core/duels.py explains, and only their rows have
    a `rival`. Only the other rows have a `lineup`, which tells which ads were active.
    """

    DIMENSIONS = ("second", "arm", "holdout", "restricted", "rival", "lineup")
    MEASURES = (*TOTALS, "extra_weight", "wins", "losses")

    def periods(self) -> tuple[Ints, Ints]:
        """Of a table that is oldest first: each `second` that it has, and how many rows have it."""
        return _runs(self["second"])

    def strata(self, period: Ints) -> tuple[Ints, Ints, Ints]:
        """A stratum is one line-up in one period. They are numbered by period, oldest first.

        From each row's period: each row's stratum, and each stratum's period and line-up.
        """
        if not self["lineup"].any():
            periods = np.arange(period.max(initial=-1) + 1)
            return period, periods, np.zeros_like(periods)
        size = self["lineup"].max() + 1
        keys, stratum = np.unique(period * size + self["lineup"], return_inverse=True)
        return stratum, keys // size, keys % size


class Pairs(Columns):
    """Lifetime counts of the viewers who had both of two values, where `value` ≤ `other`.

    A value paired with itself gives its own counts. These are all that a regression needs.
    """

    DIMENSIONS = ("arm", "value", "other")
    MEASURES = TOTALS

    @classmethod
    def of_viewers(cls, rows: Ints) -> Self:
        """Each row is a measure's index, an amount, an arm, and a show's context.

        Zeros pad the contexts to one length.
        """
        step = _PAIRS_AT_ONCE // len(_pairings(rows.shape[1] - 3)[0])
        if len(rows) > step:
            parts = (cls.of_viewers(rows[at : at + step]) for at in range(0, len(rows), step))
            return cls.joined(*parts).summed()
        columns = np.ascontiguousarray(rows.T, np.int64)
        (measure, amount, arm), values = columns[:3], columns[3:]
        size, (first, second) = int(values.max()) + 1, _pairings(len(values))
        shape = int(arm.max()) + 1, size, size
        keys = ((arm * size + values) * size)[first] + values[second]
        places, distinct = math.prod(shape), None
        if places > _MOST_PLACES_PER_PAIR * keys.size:
            distinct, index = np.unique(keys, return_inverse=True)
            places, keys = len(distinct), index.reshape(keys.shape)
        keys += measure * places
        amounts = np.tile(amount.astype(float), len(first))
        sums = np.bincount(keys.ravel(), amounts, len(TOTALS) * places).reshape(-1, places)
        used = np.flatnonzero(sums.any(axis=0))
        where = np.unravel_index(used if distinct is None else distinct[used], shape)
        pairs = cls(np.vstack([*where, sums[:, used].astype(np.int64)]))
        return pairs.where(pairs["other"] > 0)


@cache
def _pairings(length: int) -> tuple[Ints, ...]:
    """Each place in a context with itself, and with every later place."""
    return tuple(np.triu_indices(length))
