"""Reading a click file: one column per ad, one row per viewer, a yes where that viewer clicks."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import cast

from producer.header import yes_or_no
from producer.layout import Layout
from schemas.errors import UserError
from schemas.tables.table import Row, Table

Viewer = tuple[bool, ...]

_SUMMARY = re.compile(r"\W*((grand )?totals?|sum|mean|average|avg|rates?|ctr)\W*", re.IGNORECASE)
_answer = lru_cache(yes_or_no)


class ClickFile:
    """Opening one reads it through, so that every fault is found before anything is sent."""

    def __init__(self, file: Path | Table, max_rows: int | None = None) -> None:
        self._table = file if isinstance(file, Table) else Table(file)
        self.path = self._table.path
        self._max_rows = max_rows
        self._layout = Layout(self._table)
        self.arms = list(self._layout.ads.values())
        self._under_ads = itemgetter(*self._layout.ads)
        self.notes = self._layout.notes
        """What was left out, for the command to tell its user."""
        self.rows = sum(1 for _ in self)
        if not self.rows:
            raise UserError(f"{self.path}: there are no rows under the header")

    def __iter__(self) -> Iterator[Viewer]:
        rows = (row for row in self._table if row.line > self._layout.header.line)
        return islice(map(self._viewer, rows), self._max_rows)

    def _viewer(self, row: Row) -> Viewer:
        layout = self._layout
        # Totals that happen to be 0 and 1 show only by the label that stands in for an id.
        for column in layout.skipped:
            if _SUMMARY.fullmatch(label := row.cell(column)):
                problem = f"the row {label!r} is not a viewer: delete it"
                raise self._table.fault(row.line, column, problem)
        if not layout.last_ad < len(row.cells) <= len(layout.header.cells):
            raise self._table.misfit(row, layout.header)
        answers = tuple(map(_answer, self._under_ads(row.cells)))
        if None in answers:
            column, arm = list(layout.ads.items())[answers.index(None)]
            problem = f"{row.cell(column)[:40]!r} under {arm!r} is not a yes or no, such as 1 or 0"
            if layout.labels:
                problem += f". {layout.advice()}"
            raise self._table.fault(row.line, column, problem)
        return cast(Viewer, answers)
