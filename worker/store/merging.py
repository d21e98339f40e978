"""What `Tally.fold` does, for stored tables: only the slices that change, and few at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from worker.core.periods import FOLDINGS, is_kept, period_starts
from worker.core.table import ROWS_AT_ONCE, Columns, Ints, Pairs, Table
from worker.core.tally import SHED_TABLES, Tally
from worker.store.slices import Slice, as_table, pack_starts, slice_field
from worker.store.tables import Field

ReadSlices = Callable[[str, Sequence[int]], Iterator[Slice]]
"""From a table's name and some of its starts."""


class Merger:
    """`starts` lists each table's stored slices, and is kept up to date."""

    def __init__(self, read: ReadSlices, starts: dict[str, list[int]], tally: Tally) -> None:
        self.emptied: list[str] = []
        """The fields to delete, once all that `fields` gives is written."""
        self._read = read
        self._starts = starts
        self._tally = tally

    def fields(self, recent: Table, viewers: Sequence[Ints], now: int) -> Iterator[Field]:
        """Those that change as the tables take in these rows. Removed arms are shed."""
        for name, folding in FOLDINGS.items():
            new = folding.merge(recent, now)
            sizes = {start: len(rows) for start, rows in new.split().items()}
            yield from self._table(name, self._moves(name, recent, sizes, now), sizes, new.between)

        by_arm = [rows[rows[:, 2].argsort(kind="stable")] for rows in viewers]
        most = Counter[int]()
        for rows in by_arm:
            arms, counts = np.unique(rows[:, 2], return_counts=True)
            most.update(dict(np.column_stack([arms, counts * Pairs.per_viewer(rows)]).tolist()))
        changing = {*most, *self._tally.removed}.intersection(self._starts["pairs"])
        moves = {arm: None if arm in self._tally.removed else arm for arm in changing}
        yield from self._table("pairs", moves, most, partial(_pairs_between, by_arm))

    def _moves(
        self, name: str, recent: Table, gaining: Mapping[int, int], now: int
    ) -> dict[int, int | None]:
        """For each slice that changes, the start that its rows get, or None if they are dropped."""
        if name == "cohorts":
            return {n: n for n in self._starts[name] if n in gaining or self._tally.removed}
        starts = np.array(self._starts[name], np.int64)
        starts = np.array(FOLDINGS[name].changing(starts, recent, now), np.int64)
        if name == "days":
            kept = is_kept(starts, now).tolist()
            return {day: day if k else None for day, k in zip(starts.tolist(), kept, strict=True)}
        return dict(zip(starts.tolist(), period_starts(starts, now).tolist(), strict=True))

    def _table(
        self,
        name: str,
        moves: Mapping[int, int | None],
        sizes: Mapping[int, int],
        new_between: Callable[[int, int], Columns],
    ) -> Iterator[Field]:
        """`sizes` has at most how many rows each start gains, and `new_between` gives them."""
        kind = Pairs if name == "pairs" else Table
        sources: dict[int, list[int]] = defaultdict(list)
        for start, target in moves.items():
            if target is not None:
                sources[target].append(start)
        targets = sorted({*sources, *sizes})
        stored = self._read(name, [start for target in targets for start in sources[target]])
        held, rows, first, written = list[Slice](), 0, 0, set[int]()
        for target in targets:
            own: list[Slice] = []
            for _ in sources[target]:
                own.append(next(stored)._replace(start=target))
                # After a long silence, a hundred large periods can merge into one.
                if len(own) > 1 and _rows(own) > ROWS_AT_ONCE:
                    own = self._merged(name, own, kind.of())
            held += own
            rows += _rows(own) + sizes.get(target, 0)
            if rows >= ROWS_AT_ONCE or target == targets[-1]:
                merged = self._merged(name, held, new_between(first, target + 1))
                held, own, rows, first = [], [], 0, target + 1
                while merged:
                    written.add(start := merged[-1].start)
                    yield slice_field(name, start), merged.pop().pack()
        self.emptied += (slice_field(name, start) for start in moves.keys() - written)
        self._starts[name] = sorted({*self._starts[name]}.difference(moves) | written)
        yield name, pack_starts(self._starts[name])

    def _merged(self, name: str, stored: Sequence[Slice], new: Columns) -> list[Slice]:
        parts: dict[int, list[Slice]] = defaultdict(list)
        for old, added in _cut(stored, new):
            table = as_table(type(new), old)
            if isinstance(table, Pairs):
                table = table.with_later_slots_together()
            table = table.joined(table, added).summed()
            if name in SHED_TABLES:
                table = self._tally.kept_rows(table)
            for start, rows in table.split().items():
                parts[start].append(Slice.of(start, rows))
        return [Slice.joined(each, new.NAMES) for each in parts.values()]


def _rows(slices: Sequence[Slice]) -> int:
    return sum(len(each.records) for each in slices)


def _cut(stored: Sequence[Slice], new: Columns) -> Iterator[tuple[Sequence[Slice], Columns]]:
    """Into parts that can be summed by themselves, by the dimension that a slice is sorted by."""
    if _rows(stored) + len(new) <= 2 * ROWS_AT_ONCE:
        yield stored, new
        return
    name = new.NAMES[1]
    columns = [np.ascontiguousarray(each.column(name)) for each in stored]
    ordered = np.sort(np.concatenate([*columns, new[name].astype(np.uint16)]), kind="stable")
    edges = np.unique([0, *ordered[::ROWS_AT_ONCE], int(ordered[-1]) + 1])
    bounds = [column.searchsorted(edges).tolist() for column in columns]
    for n, (low, high) in enumerate(pairwise(edges)):
        old = [each.part(at[n], at[n + 1]) for each, at in zip(stored, bounds, strict=True)]
        yield old, new.where((new[name] >= low) & (new[name] < high))


def _pairs_between(by_arm: Sequence[Ints], first: int, end: int) -> Pairs:
    some = (rows[slice(*rows[:, 2].searchsorted([first, end]))] for rows in by_arm)
    return Pairs.sum_of(piece for rows in some for piece in Pairs.pieces_of_viewers(rows))
