"""A table's slices, each of which has the rows with one number in the first dimension.

They hold each column in the narrowest type that fits. As a table, the same rows take several times
the memory.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from worker.core.table import ROWS_AT_ONCE, AnyTable, Column, Columns
from worker.core.tally import Tally

TABLES = ("timeline", "days", "cohorts", "pairs")
"""Those of a tally, as the tables hash has them: in a slice per period, or for pairs per arm."""


class Slice(NamedTuple):
    start: int
    records: NDArray[np.void]
    """In the order of their dimensions. A column that they lack is zero."""

    @classmethod
    def of(cls, start: int, rows: Columns) -> Self:
        held = {name: rows[name] for name in rows.NAMES[1:] if name in rows}
        return cls(start, _narrowed([held], held))

    @classmethod
    def joined(cls, parts: Sequence[Self], names: Sequence[str]) -> Self:
        """From parts with one start, in their order. `names` gives the order of the columns."""
        if len(parts) == 1:
            return parts[0]
        columns = [{n: records[n] for n in records.dtype.names or ()} for _, records in parts]
        return cls(parts[0].start, _narrowed(columns, names))

    @classmethod
    def unpack(cls, start: int, packed: bytes) -> Self:
        end = packed.index(b"\n")
        return cls(start, np.frombuffer(packed, _record_type(packed[:end]), offset=end + 1))

    def pack(self) -> bytes:
        """A line of column names and types goes first, so that a new column needs no migration."""
        return b"".join([_heading(self.records.dtype), b"\n", self.records.view(np.uint8).data])

    def column(self, name: str) -> Column:
        if name in (self.records.dtype.names or ()):
            return self.records[name]
        return np.zeros(len(self.records), np.uint8)

    def part(self, first: int, end: int) -> Self:
        return self._replace(records=self.records[first:end])


def as_table(kind: type[AnyTable], slices: Sequence[Slice]) -> AnyTable:
    if not slices:
        return kind.of()
    starts, parts = zip(*slices, strict=True)
    table, first = kind({kind.NAMES[0]: np.repeat(starts, list(map(len, parts)))}), 0
    # Neighbours mostly have the same types, and are quicker to read together.
    for types, alike in groupby(parts, lambda records: records.dtype):
        records = np.frombuffer(b"".join([each.tobytes() for each in alike]), types)
        rows = slice(first, first := first + len(records))
        for name in types.names:
            table.columns.setdefault(name, table[name])[rows] = records[name]
    return table


def as_pieces(kind: type[AnyTable], slices: Iterable[Slice]) -> Iterator[AnyTable]:
    """Tables of at most ROWS_AT_ONCE rows. Only a slice that has more is cut."""
    held, rows = list[Slice](), 0
    for each in slices:
        for first in range(0, len(each.records), ROWS_AT_ONCE):
            part = each.part(first, first + ROWS_AT_ONCE)
            if rows + len(part.records) > ROWS_AT_ONCE:
                yield as_table(kind, held)
                held, rows = [], 0
            held.append(part)
            rows += len(part.records)
    if held:
        yield as_table(kind, held)


def _narrowed(parts: Sequence[Mapping[str, Column]], names: Iterable[str]) -> NDArray[np.void]:
    types = []
    for name in names:
        columns = [part[name] for part in parts if name in part]
        low = min([int(column.min()) for column in columns], default=0)
        high = max([int(column.max()) for column in columns], default=0)
        if low or high:
            types.append(f"{name}:{_narrowest_type(low, high)}")
    sizes = [len(next(iter(part.values()))) for part in parts]
    records, first = np.zeros(sum(sizes), _record_type(",".join(types).encode())), 0
    for part, size in zip(parts, sizes, strict=True):
        for name in part.keys() & (records.dtype.names or ()):
            records[name][first : first + size] = part[name]
        first += size
    return records


def _narrowest_type(low: int, high: int) -> str:
    kind, bits = ("i", max(~low, high).bit_length() + 1) if low < 0 else ("u", high.bit_length())
    return f"{kind}{next(size for size in (1, 2, 4, 8) if bits <= 8 * size)}"


@lru_cache(maxsize=1024)
def _record_type(heading: bytes) -> np.dtype[np.void]:
    columns = (column.split(":") for column in heading.decode().split(","))
    return np.dtype([(name, f"<{kind}") for name, kind in columns])


@lru_cache(maxsize=1024)
def _heading(types: np.dtype[np.void]) -> bytes:
    return ",".join(f"{name}:{types[name].str[1:]}" for name in types.names or ()).encode()


def slice_field(table: str, start: int) -> str:
    """In the tables hash. The field with the table's bare name lists the starts.

    A slice's start is the number that all its rows have in the first dimension.
    """
    return f"{table}:{start}"


def pack_tables(tally: Tally) -> dict[str, bytes]:
    """The whole of the tables hash, for a tally that is folded."""
    return {
        field: value
        for name in TABLES
        for field, value in pack_table(name, getattr(tally, name)).items()
    }


def pack_table(name: str, table: Columns) -> dict[str, bytes]:
    """The fields for its slices, and the list of starts."""
    parts = table.split()
    fields = {
        slice_field(name, start): Slice.of(start, rows).pack() for start, rows in parts.items()
    }
    return fields | {name: pack_starts(parts)}


def pack_starts(starts: Iterable[int]) -> bytes:
    return json.dumps(sorted(starts), separators=(",", ":")).encode()


def unpack_starts(packed: bytes | None) -> list[int]:
    return list(json.loads(packed or b"[]"))
