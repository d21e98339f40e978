"""Whole-number measures by named dimensions, held by column."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

DIMENSIONS = ("second", "arm", "segment", "holdout")
"""Of the show. A click counts in the second in which its ad was shown."""
MEASURES = ("shown", "clicks")
COLUMNS = (*DIMENSIONS, *MEASURES)

_INDEX = {name: index for index, name in enumerate(COLUMNS)}
_FIRST_MEASURE = len(DIMENSIONS)


class Table:
    """It is never changed in place, so it can be shared."""

    def __init__(self, columns: Ints) -> None:
        self.columns = columns

    @classmethod
    def of(cls, rows: int = 0, **columns: ArrayLike) -> Self:
        """A column that is not given is zero."""
        table = cls(np.zeros((len(COLUMNS), rows), np.int64))
        return table.replace(**columns) if columns else table

    @classmethod
    def from_cells(cls, cells: ArrayLike, amounts: ArrayLike) -> Self:
        """Each cell is the index of a measure, followed by a value for each dimension."""
        keys = np.asarray(cells, np.int64).reshape(-1, 1 + len(DIMENSIONS))
        columns = np.zeros((len(COLUMNS), len(keys)), np.int64)
        columns[:_FIRST_MEASURE] = keys[:, 1:].T
        columns[_FIRST_MEASURE + keys[:, 0], np.arange(len(keys))] = amounts
        return cls(columns)

    @classmethod
    def joined(cls, *tables: "Table") -> Self:
        return cls(np.concatenate([table.columns for table in tables], axis=1))

    def __len__(self) -> int:
        return int(self.columns.shape[1])

    def __getitem__(self, name: str) -> Ints:
        column: Ints = self.columns[_INDEX[name]]
        return column

    def rows(self, *names: str) -> list[Any]:
        return list(self.columns[[_INDEX[name] for name in names or COLUMNS]].T.tolist())

    def where(self, mask: Mask) -> Self:
        return type(self)(self.columns.compress(mask, axis=1))

    def periods(self) -> tuple[Ints, Ints]:
        """Of a table that is oldest first: each `second` that it has, and how many rows have it."""
        seconds = self["second"]
        is_first = np.ones(len(self) + 1, bool)
        np.not_equal(seconds[1:], seconds[:-1], out=is_first[1:-1])
        [edges] = is_first.nonzero()
        return seconds[edges[:-1]], edges[1:] - edges[:-1]

    def split(self) -> dict[int, Self]:
        """Of a table that is oldest first: the rows of each `second`, without copying them."""
        starts, sizes = self.periods()
        spans = zip(starts.tolist(), sizes.tolist(), sizes.cumsum().tolist(), strict=True)
        return {start: type(self)(self.columns[:, end - size : end]) for start, size, end in spans}

    def replace(self, **columns: ArrayLike) -> Self:
        replaced = self.columns.copy()
        for name, values in columns.items():
            replaced[_INDEX[name]] = values
        return type(self)(replaced)

    def summed(self) -> Self:
        """One row for each combination of dimensions that has anything, oldest first."""
        if not len(self):
            return self
        dimensions = self.columns[:_FIRST_MEASURE]
        keys = np.ravel_multi_index(tuple(dimensions), dimensions.max(axis=1) + 1)
        order = keys.argsort(kind="stable")
        keys, columns = keys[order], self.columns.take(order, axis=1)
        firsts = np.flatnonzero(np.concatenate(([True], keys[1:] != keys[:-1])))
        merged = columns.take(firsts, axis=1)
        merged[_FIRST_MEASURE:] = np.add.reduceat(columns[_FIRST_MEASURE:], firsts, axis=1)
        return type(self)(merged.compress(merged[_FIRST_MEASURE:].any(axis=0), axis=1))
