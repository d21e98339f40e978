"""Reading Parquet, which needs the extra `parquet`."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from adbandit.evaluate.source import Cells, numbering
from schemas.errors import UserError
from worker.core.table import Ints

_UNIT_SEPARATOR = "\x1f"


class ParquetFile:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise UserError(f"{path}: there is no such file")
        self._path = path
        with self._plain_errors():
            self._file = pq.ParquetFile(path)
        self.headings: list[str] = self._file.schema_arrow.names

    def read(self, columns: Collection[int], varied: Collection[int]) -> dict[int, Cells]:
        with self._plain_errors():
            return {n: self._cells(self.headings[n], n in varied) for n in columns}

    def _cells(self, name: str, is_varied: bool) -> Cells:
        if pa.types.is_nested(self._file.schema_arrow.field(name).type):
            values, codes = self._lists(name)
        else:
            column = _plain(self._file.read([name]).column(0).combine_chunks())
            values, codes = _each(column) if is_varied else _distinct(column)

        def fault(row: int, problem: str) -> UserError:
            return UserError(f"{self._path}: row {row + 1}, under {name!r}, {problem}")

        return Cells(values, codes, fault)

    def _lists(self, name: str) -> tuple[list[Any], Ints]:
        """A batch at a time, since a list in every row can be far larger than the file."""
        numbers, codes = numbering(), [np.zeros(0, np.int64)]
        for batch in self._file.iter_batches(columns=[name]):
            lists = batch.column(0).cast(pa.list_(pa.string()))
            _, own = _distinct(pc.binary_join(lists, _UNIT_SEPARATOR))
            firsts = lists.take(np.unique(own, return_index=True)[1]).to_pylist()
            codes.append(np.array([numbers[tuple(each or ())] for each in firsts])[own])
        return list(numbers), np.concatenate(codes)

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except pa.ArrowException as error:
            raise UserError(f"{self._path}: it cannot be read as Parquet: {error}") from None


def _plain(column: pa.Array) -> pa.Array:
    """Times become epoch milliseconds."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"), safe=False).cast(pa.int64())
    return column


def _each(column: pa.Array) -> tuple[list[Any], Ints]:
    return column.to_pylist(), np.arange(len(column))


def _distinct(column: pa.Array) -> tuple[list[Any], Ints]:
    encoded = column.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.int64)
