"""Whole-number measures by named dimensions, held by column."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import compress, pairwise
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from schemas.limits import MAX_SLOTS
from worker.core.model import UNIT_WEIGHT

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

COUNTED = (*TOTALS, *BASKET_MEASURES)
"""The measures that are also counted by a viewer's values."""

ROWS_AT_ONCE = 50_000
"""A table can have many millions of rows, so a worker unpacks only about this many at a time."""

LATER_SLOTS = 3
"""Pairs count this slot and all after it in one row."""
DEPTHS: Ints = np.rint(
    100 * (1 - np.maximum(np.arange(MAX_SLOTS + 1) / LATER_SLOTS, 1) ** -0.7)
).astype(np.int64)
"""By slot: how many percent less it is usually noticed than the first of the later slots."""

# Counting in an array of every possible pair beats sorting, unless few of its cells are used.
_MOST_CELLS_PER_PAIR = 16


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
        columns = {name: keys[:, index].copy() for index, name in used}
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

    @classmethod
    def sum_of(cls, pieces: Iterable[Self]) -> Self:
        """Summed. Pieces with the same dimensions are added up as they come, and not held."""
        held, rows, most = list[Self](), 0, ROWS_AT_ONCE
        for piece in pieces:
            held.append(piece)
            if (rows := rows + len(piece)) > most:
                held = [cls.joined(*held)]
                held = [held.pop().summed()]
                rows = len(held[0])
                most = 2 * rows + ROWS_AT_ONCE
        return cls.joined(*held).summed()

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

    def where(self, mask: Mask | slice) -> Self:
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

    def plus(self, other: Self) -> Self:
        """Of two summed tables. A large one is sorted only a few runs of its rows at a time."""
        parts = []
        for span in self.spans():
            ours, theirs = self.between(*span), other.between(*span)
            parts.append(self.joined(ours, theirs).summed() if len(theirs) else ours)
        return self.joined(*parts)

    def spans(self) -> Iterator[tuple[int, int]]:
        """Of a summed table: ranges of its first dimension, each with about ROWS_AT_ONCE rows."""
        edges = np.unique(self[self.NAMES[0]][ROWS_AT_ONCE::ROWS_AT_ONCE]).tolist()
        return pairwise([0, *edges, np.iinfo(np.int64).max])

    def between(self, start: int, end: int) -> Self:
        """Of a summed table: the rows whose first dimension is from `start` to before `end`."""
        return self.where(slice(*self[self.NAMES[0]].searchsorted([start, end])))

    def pieces(self) -> Iterator[Self]:
        """Without a copy."""
        if len(self) <= ROWS_AT_ONCE:
            return iter([self])
        starts = range(0, len(self), ROWS_AT_ONCE)
        return (self.where(slice(at, at + ROWS_AT_ONCE)) for at in starts)

    def split(self) -> dict[int, Self]:
        """Of a summed table: the rows for each number in the first dimension, without a copy."""
        starts, sizes = _runs(self[self.NAMES[0]])
        spans = zip(starts.tolist(), sizes.tolist(), sizes.cumsum().tolist(), strict=True)
        return {
            start: type(self)({n: column[end - size : end] for n, column in self.columns.items()})
            for start, size, end in spans
        }


AnyTable = TypeVar("AnyTable", bound=Columns)


@dataclass(frozen=True)
class Pieces(Generic[AnyTable]):
    """Rows that are too many to hold. They are read anew each time, and are not summed."""

    read: Callable[[], Iterator[AnyTable]] | None = None

    def __bool__(self) -> bool:
        return self.read is not None

    def __iter__(self) -> Iterator[AnyTable]:
        return self.read() if self.read else iter(())

    def map(self, change: Callable[[AnyTable], AnyTable]) -> "Pieces[AnyTable]":
        return Pieces(lambda: map(change, self)) if self else self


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
    MEASURES = (*COUNTED, "extra_weight", "wins", "losses")

    def weighted_shows(self) -> Floats:
        """Each show counted by its weight."""
        return self["shown"] + self["extra_weight"] / UNIT_WEIGHT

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

    A row for each of twenty slots would make the table too large, so LATER_SLOTS stands for all
    from there on. `depth` adds up the DEPTHS of those shows, which tells how good their slots were.
    The other columns are those of `Table`.
    """

    DIMENSIONS = ("arm", "value", "other", "slot", "tracked")
    MEASURES = (*COUNTED, "depth")

    @staticmethod
    def kind(slot: int, tracked: bool) -> int:
        """Plus a measure's index, this says in one number what a viewer's row adds to."""
        return (2 * slot + tracked) * len(COUNTED)

    @staticmethod
    def per_viewer(rows: Ints) -> int:
        """How many pairs each of these viewers' rows can make."""
        return len(_pairings(rows.shape[1] - 3)[0])

    @classmethod
    def of_viewers(cls, rows: Ints) -> Self:
        """Summed. Each row is a kind, an amount, an arm, and a show's context.

        Zeros pad the contexts to one length.
        """
        return cls.sum_of(cls.pieces_of_viewers(rows))

    @classmethod
    def pieces_of_viewers(cls, rows: Ints) -> Iterator[Self]:
        step = max(ROWS_AT_ONCE // cls.per_viewer(rows), 1)
        # Each piece is then about few arms, and has few rows in common with the others.
        order = rows[:, 2].argsort(kind="stable")
        return (cls._piece(rows[order[at : at + step]]) for at in range(0, len(rows), step))

    @classmethod
    def _piece(cls, rows: Ints) -> Self:
        columns = np.ascontiguousarray(rows.T, np.int64)
        (kind, amount, arm), values = columns[:3], columns[3:]
        setting, measure = np.divmod(kind, len(COUNTED))
        slot, tracked = np.divmod(setting, 2)
        amounts = {COUNTED[n]: amount * (measure == n) for n in np.bincount(measure).nonzero()[0]}
        if "shown" in amounts and slot.max() > LATER_SLOTS:
            amounts["depth"] = amounts["shown"] * DEPTHS[slot]
        # A group is the rows that differ only in their viewers.
        shape = int(arm.max()) + 1, LATER_SLOTS + 1, 2
        group = np.ravel_multi_index((arm, np.minimum(slot, LATER_SLOTS), tracked), shape)
        groups, group = np.unique(group, return_inverse=True)
        size, (first, second) = int(values.max()) + 1, _pairings(len(values))
        keys = ((group * size + values) * size)[first] + values[second]
        possible = len(groups) * size * size
        distinct, index = _numbered(keys.ravel(), possible)
        sums = {name: np.zeros(len(distinct), np.int64) for name in amounts}
        for name, each in amounts.items():
            np.add.at(sums[name], index, np.tile(each, len(first)))
        group, value, other = np.unravel_index(distinct, (len(groups), size, size))
        arm, slot, tracked = np.unravel_index(groups, shape)
        found = {"arm": arm[group], "value": value, "other": other} | sums
        found |= {
            n: each[group] for n, each in (("slot", slot), ("tracked", tracked)) if each.any()
        }
        return cls(found).where(other > 0)

    def with_later_slots_together(self) -> Self:
        """Version 0.2.0 stored a row for every slot. Such rows are then no longer summed."""
        if "slot" not in self or (slot := self["slot"]).max(initial=0) <= LATER_SLOTS:
            return self
        depth = self["depth"] + self["shown"] * DEPTHS[slot]
        return self.replace(slot=np.minimum(slot, LATER_SLOTS), depth=depth)


def _numbered(keys: Ints, possible: int) -> tuple[Ints, Ints]:
    """The distinct keys, which are all below `possible`, and each key's index among them."""
    if possible > _MOST_CELLS_PER_PAIR * len(keys):
        return np.unique(keys, return_inverse=True)
    is_used = np.zeros(possible, bool)
    is_used[keys] = True
    distinct, index = np.flatnonzero(is_used), np.empty(possible, np.int64)
    index[distinct] = np.arange(len(distinct))
    return distinct, index[keys]


@cache
def _pairings(length: int) -> tuple[Ints, ...]:
    """Each index of a context with itself, and with every later one."""
    return tuple(np.triu_indices(length))
