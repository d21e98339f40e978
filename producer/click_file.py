"""Reading a click file: one column per ad, one row per viewer, a yes where that viewer clicks."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from pathlib import Path

import numpy as np

from producer.header import yes_or_no
from producer.layout import FileLayout
from schemas.errors import UserError
from schemas.tables.headings import SUMMARY
from schemas.tables.table import FileRow, TableFile

Viewer = tuple[bool, ...]

_answer = lru_cache(yes_or_no)


class ClickFile:
    """Opening one reads it through, so that every fault is found before anything is sent."""

    def __init__(self, file: Path | TableFile, max_rows: int | None = None) -> None:
        if isinstance(file, TableFile):
            self._read(file, max_rows)
        else:
            with closing(TableFile(file)) as table:
                self._read(table, max_rows)

    def __iter__(self) -> Iterator[Viewer]:
        return (tuple(row.tolist()) for row in self.answers)

    def _read(self, table: TableFile, max_rows: int | None) -> None:
        layout = FileLayout(table)
        self.path = table.path
        self.arms = list(layout.ads.values())
        self.notes = layout.notes
        """What was left out, for the command to tell its user."""
        # The answers are kept on disk, so that memory does not grow with the file.
        with tempfile.TemporaryFile() as kept:
            kept.writelines(islice(_viewers(table, layout), max_rows))
            kept.flush()
            self.rows = kept.tell() // len(self.arms)
            if not self.rows:
                raise UserError(f"{self.path}: there are no rows under the header")
            self.answers = np.asarray(np.memmap(kept, bool, "r", shape=(self.rows, len(self.arms))))
            """Viewers × ads."""


def _viewers(table: TableFile, layout: FileLayout) -> Iterator[bytes]:
    """A byte for each ad."""
    under_ads = itemgetter(*layout.ads)
    widths = range(max(layout.ads) + 1, len(layout.header.cells) + 1)
    for row in table:
        if row.line <= layout.header.line:
            continue
        # Totals that happen to be 0 and 1 show only by the label that stands in for an id.
        for column in layout.skipped:
            if SUMMARY.fullmatch(label := row.cell(column)):
                raise table.fault(row.line, column, f"the row {label!r} is not a viewer: delete it")
        if len(row.cells) not in widths:
            raise table.misfit(row, layout.header)
        answers = _as_bytes(under_ads(row.cells))
        if answers is None:
            raise _no_answer(table, layout, row)
        yield answers


# Most viewers click few ads, so the same rows come again and again.
@lru_cache(maxsize=256)
def _as_bytes(cells: tuple[str, ...]) -> bytes | None:
    answers = list(map(_answer, cells))
    return None if None in answers else bytes(map(bool, answers))


def _no_answer(table: TableFile, layout: FileLayout, row: FileRow) -> UserError:
    column = next(each for each in layout.ads if _answer(row.cells[each]) is None)
    cell, arm = row.cell(column)[:40], layout.ads[column]
    problem = f"{cell!r} under {arm!r} is not a yes or no, such as 1 or 0"
    if layout.labels:
        problem += f". {layout.advice()}"
    return table.fault(row.line, column, problem)
