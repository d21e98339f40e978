"""A file as rows or columns of text, whichever format it has."""

import re
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from schemas.errors import UserError
from schemas.tables.column import Column

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_ROWS_AT_ONCE = 1024
_CSV_FAULT = re.compile(r"CSV Error on Line: (\d+)")


class FileRow(NamedTuple):
    line: int
    """In Parquet and JSON, the names are row 0 and the first record is row 1."""
    cells: list[str]
    """Without the blank ones at the end, which spreadsheets add or drop."""

    def cell(self, column: int) -> str:
        return self.cells[column].strip() if column < len(self.cells) else ""


class TableFile:
    def __init__(self, path: Path) -> None:
        # Every command imports this module, and only those that read a table should load DuckDB.
        import duckdb

        from schemas.tables.formats import HEAD_ROWS, open_source

        self.path = path
        self._folder = folder = tempfile.mkdtemp(prefix="adbandit-")
        self._db = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "temp_directory": str(Path(folder, "spilled")),
                # Rows are read in order, so more threads would mostly take more memory.
                "threads": 1,
            }
        )
        self.close = weakref.finalize(self, _close, self._db, folder)
        self._db.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
        self._db.execute("SET allowed_directories = [$1]", [folder])
        self._db.execute("SET enable_external_access = false")
        with self._plain_errors():
            self._source = open_source(self._db, path, Path(folder, "copy"))
        self.separator = self._source.separator
        """Empty unless it is CSV."""
        self.head = list(islice(self, HEAD_ROWS))
        """The first rows, among which the header is."""
        if not self.head:
            raise UserError(f"{path}: the file is empty")

    def __iter__(self) -> Iterator[FileRow]:
        """The rows that are not blank."""
        fields = self._source.fields
        if not self.separator:
            yield FileRow(0, [field.name for field in fields])
        cells = ", ".join(f"coalesce({field.sql}, '')" for field in fields)
        with self._plain_errors():
            # One text for each row is several times quicker to fetch than its cells are.
            cursor = self._db.cursor().execute(
                f"SELECT row_number() OVER (), concat_ws(chr(0), {cells}) FROM {self._source.sql}"
            )
            while rows := cursor.fetchmany(_ROWS_AT_ONCE):
                for line, text in rows:
                    if text := text.rstrip("\0 \t\n\N{NO-BREAK SPACE}"):
                        yield FileRow(line, text.split("\0"))

    def columns(self, header: FileRow, wanted: Collection[int]) -> dict[int, Column]:
        """Reads the rows under the header into the view `body`. It can be called once."""
        fields = self._source.fields
        cells = [field.sql for field in fields]
        kept = ", ".join(f"coalesce({cells[n]}, '') AS column{n}" for n in wanted)
        # Only CSV has blank rows and rows that are too long.
        is_filled = _any_filled(cells) if self.separator else "true"
        is_long = _any_filled(cells[len(header.cells) :])
        # In Parquet a value that repeats is stored once, and none of it stays in memory.
        file = literal(Path(self._folder, "body"))
        [[rows]] = self.fetch(
            f"""COPY (
                SELECT * EXCLUDE is_filled FROM (
                    SELECT row_number() OVER () AS line, {kept},
                        {is_filled} AS is_filled, {is_long} AS is_long
                    FROM {self._source.sql}
                ) WHERE line > {header.line} AND is_filled
            ) TO {file} (FORMAT parquet, COMPRESSION uncompressed, ROW_GROUP_SIZE 50000)"""
        )
        if not rows:
            raise UserError(f"{self.path}: it has headings, but no rows")
        self.fetch(
            f"""CREATE VIEW body AS SELECT file_row_number AS rowid, *
            FROM read_parquet({file}, hive_partitioning = false)"""
        )
        for line in self.fetch("SELECT line FROM body WHERE is_long LIMIT 1")[0]:
            raise self.misfit(next(row for row in self if row.line == line), header)
        return {n: Column(self, n, header.cell(n), fields[n].is_number, rows) for n in wanted}

    def fetch(self, sql: str) -> list[NDArray[Any]]:
        with self._plain_errors():
            return [np.asarray(each) for each in self._db.execute(sql).fetchnumpy().values()]

    def fault(self, line: int, column: int, problem: str) -> UserError:
        """Columns count from 0 here, and from 1 for the user."""
        location = f"line {line}, column {column + 1}:" if self.separator else f"row {line},"
        return UserError(f"{self.path}: {location} {problem}")

    def misfit(self, row: FileRow, header: FileRow) -> UserError:
        cells, width = len(row.cells), len(header.cells)
        problem = f"the row has {cells} cells, but the header has {width}"
        return self.fault(row.line, min(cells, width), problem)

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        import duckdb

        try:
            yield
        except UnicodeError:
            raise UserError(f"{self.path}: it mixes encodings; save it as CSV UTF-8") from None
        except duckdb.Error as error:
            raise UserError(f"{self.path}: {_in_plain_words(str(error))}") from None
        except RuntimeError as error:
            # This is what DuckDB makes of a Ctrl-C.
            if str(error) == "Query interrupted":
                raise KeyboardInterrupt from None
            raise


def literal(text: object) -> str:
    """As a string in SQL."""
    return "'" + str(text).replace("'", "''") + "'"


def usual_width(rows: list[FileRow]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _any_filled(cells: list[str]) -> str:
    filled = "".join(f"nullif(trim({cell}), ''), " for cell in cells)
    return f"coalesce({filled}NULL) IS NOT NULL"


def _in_plain_words(error: str) -> str:
    if not (fault := _CSV_FAULT.search(error)):
        first_line = re.sub(r"""^[\w ]+ Error: | ?(["']).*?copy\1""", "", error.splitlines()[0])
        # Its line numbers in JSON can be one too high.
        problem = first_line.replace("in line", "near line").strip()
        return f"it cannot be read as Parquet or JSON lines: {problem}"
    if "unterminated quote" in error:
        return f"line {fault[1]}: a quoted cell does not end. Write a quote inside one as two"
    return f"line {fault[1]}: the row has more cells than the header, or over 2 MB"


def _close(db: "DuckDBPyConnection", folder: str) -> None:
    db.close()
    shutil.rmtree(folder)
