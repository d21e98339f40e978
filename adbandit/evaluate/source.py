"""A CSV or Parquet file as columns. Most hold only their distinct values, to read each once."""

import csv
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from adbandit.evaluate.columns import names_a_log
from producer.sheet import Sheet, trimmed, usual_width
from schemas.errors import UserError
from worker.core.table import Ints

# Few enough that a chunk stays in the processor's cache.
_ROWS_AT_ONCE = 512


class Cells(NamedTuple):
    """One column."""

    values: list[Any]
    codes: Ints
    """Of each row, as an index into the values."""
    fault: Callable[[int, str], UserError]
    """From a row and what is wrong with its cell, to an error that says where it is."""

    def refuse(self, code: int, problem: str) -> UserError:
        """The error for the first row that has this value."""
        value = "" if self.values[code] is None else str(self.values[code])
        what = repr(value[:60]) if value.strip() else "an empty cell"
        return self.fault(int((self.codes == code).argmax()), f"{what} {problem}")


class Source(Protocol):
    headings: list[str]

    def read(self, columns: Collection[int], varied: Collection[int]) -> dict[int, Cells]:
        """Values seldom repeat in the `varied` columns, so each row of those keeps its own."""


def numbering() -> defaultdict[Any, int]:
    """Gives each new key the next number."""
    return defaultdict(count().__next__)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def open_source(path: Path, mappings: Sequence[str]) -> Source:
    if not is_parquet(path):
        return CsvFile(path, mappings)
    try:
        from adbandit.evaluate.parquet import ParquetFile
    except ModuleNotFoundError:
        raise UserError(f"{path}: Parquet needs pyarrow: pip install 'adbandit[parquet]'") from None
    return ParquetFile(path)


@contextmanager
def _cells_of_any_size() -> Iterator[None]:
    """A list of eligible ads can be longer than the csv module allows by default."""
    before = csv.field_size_limit(sys.maxsize)
    try:
        yield
    finally:
        csv.field_size_limit(before)


class CsvFile:
    @_cells_of_any_size()
    def __init__(self, path: Path, mappings: Sequence[str]) -> None:
        self._sheet = sheet = Sheet(path)
        if not sheet.head:
            raise UserError(f"{path}: the file is empty")
        # Titles may stand above the header. If no row names a log's columns, an error lists these.
        wide = [row for row in sheet.head if len(row.cells) >= usual_width(sheet.head)]
        named = [row for row in sheet.head if names_a_log(row.cells, mappings)]
        self._header_line, self.headings = [*named, *wide][0]

    @_cells_of_any_size()
    def read(self, columns: Collection[int], varied: Collection[int]) -> dict[int, Cells]:
        numbers = {column: numbering() for column in columns if column not in varied}
        kept: dict[int, list[Any]] = {column: [] for column in columns}
        rows, width = self._rows(), len(self.headings)
        while chunk := list(islice(rows, _ROWS_AT_ONCE)):
            table = [cells if len(cells) == width else self._fit(n, cells) for n, cells in chunk]
            by_column = list(zip(*table, strict=True))
            for column, own in kept.items():
                cells = by_column[column]
                own += map(numbers[column].__getitem__, cells) if column in numbers else cells
        return {
            column: Cells(list(numbers[column]), np.array(own, np.int64), self._fault(column))
            if column in numbers
            else Cells(own, np.arange(len(own)), self._fault(column))
            for column, own in kept.items()
        }

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        return dropwhile(lambda row: row[0] <= self._header_line, self._sheet)

    def _fit(self, line: int, cells: list[str]) -> list[str]:
        """Spreadsheets add empty cells at the end of a row, or drop them."""
        cells, width = trimmed(cells), len(self.headings)
        if len(cells) > width:
            problem = f"the row has {len(cells)} cells, but the header has {width}"
            raise self._sheet.fault(line, width + 1, problem)
        return cells + [""] * (width - len(cells))

    def _fault(self, column: int) -> Callable[[int, str], UserError]:
        @_cells_of_any_size()
        def fault(row: int, problem: str) -> UserError:
            line, _ = next(islice(self._rows(), row, None))
            return self._sheet.fault(
                line, column + 1, f"under {self.headings[column]!r}, {problem}"
            )

        return fault
