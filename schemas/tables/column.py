"""One column of a table, as text."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from schemas.errors import UserError

if TYPE_CHECKING:
    from schemas.tables.table import TableFile


@dataclass
class Column:
    """It holds each distinct value once, so that each is interpreted once."""

    table: "TableFile"
    number: int
    heading: str
    is_number: bool
    """Whether the file itself says so, which CSV cannot."""
    rows: int

    @property
    def sql(self) -> str:
        """Its name in the view `body`."""
        return f"column{self.number}"

    @property
    def values(self) -> list[str]:
        """In the order in which they first come."""
        return self._encoded[0]

    @property
    def codes(self) -> NDArray[np.int64]:
        """Of each row, as an index into the values."""
        return self._encoded[1]

    @cached_property
    def _encoded(self) -> tuple[list[str], NDArray[np.int64]]:
        return self.encode(fewest_rows=1)

    def encode(self, fewest_rows: int) -> tuple[list[str], NDArray[np.int64]]:
        """The values that are in at least so many rows, and the codes. Other rows get -1."""
        self.table.fetch(
            f"""CREATE OR REPLACE TABLE once AS SELECT {self.sql} FROM body
            GROUP BY ALL HAVING count(*) >= {fewest_rows} ORDER BY min(rowid)"""
        )
        values = self.table.fetch("FROM once")[0].tolist()
        rows, found = self.table.fetch(
            f"SELECT body.rowid, once.rowid FROM body JOIN once USING ({self.sql})"
        )
        codes = np.full(self.rows, -1)
        codes[rows] = found
        if self.is_number:
            values = ["" if each == "nan" else each.removesuffix(".0") for each in values]
        return values, codes

    def each(self, read: Callable[[str], object]) -> NDArray[Any]:
        """For each row, what this function makes of its value."""
        by_row: NDArray[Any] = np.array(list(map(read, self.values)))[self.codes]
        return by_row

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.table.path}: the column {self.heading!r} {problem}")

    def fault(self, row: int, problem: str) -> UserError:
        [[line]] = self.table.fetch(f"SELECT line FROM body WHERE rowid = {row}")
        return self.table.fault(line, self.number, f"under {self.heading!r}, {problem}")

    def refuse(self, code: int, problem: str) -> UserError:
        """The error for the first row that has this value."""
        return self.refuse_row(int((self.codes == code).argmax()), problem)

    def refuse_row(self, row: int, problem: str) -> UserError:
        [[value]] = self.table.fetch(f"SELECT {self.sql} FROM body WHERE rowid = {row}")
        what = repr(value[:60]) if value.strip() else "an empty cell"
        return self.fault(row, f"{what} {problem}")
