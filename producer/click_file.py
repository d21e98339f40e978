"""Reading a click file: one column per ad, one row per viewer, a yes where that viewer clicks."""

import re
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter
from pathlib import Path

from producer.layout import EXPECTED, Layout
from producer.sheet import Sheet, trimmed, yes_or_no
from schemas.errors import UserError

Viewer = tuple[bool, ...]

_SUMMARY = re.compile(r"\W*((grand )?totals?|sum|mean|average|avg|rates?|ctr)\W*", re.IGNORECASE)


class ClickFile:
    """Opening one reads it through, so that every fault is found before anything is sent."""

    def __init__(self, path: Path, max_rows: int | None = None) -> None:
        self.path = path
        self._max_rows = max_rows
        self._sheet = Sheet(path)
        self._layout = Layout(self._sheet)
        self.arms = list(self._layout.ads.values())
        self.notes = self._layout.notes
        """What was left out, for the command to tell its user."""
        self.rows = sum(1 for _ in self)
        if not self.rows:
            raise UserError(f"{path}: there are no rows under the header")

    def __iter__(self) -> Iterator[Viewer]:
        return islice(self._viewers(), self._max_rows)

    def _viewers(self) -> Iterator[Viewer]:
        header_line, names = self._layout.header
        under_ads = itemgetter(*self._layout.ads)
        meaning = {"0": False, "1": True}.__getitem__
        for line, cells in self._sheet:
            if line <= header_line:
                continue
            self._refuse_summary(line, cells)
            try:
                viewer = tuple(map(meaning, under_ads(cells)))
            except (KeyError, IndexError):
                viewer = ()
            yield viewer if viewer and len(cells) == len(names) else self._read_closely(line, cells)

    def _refuse_summary(self, line: int, cells: list[str]) -> None:
        """Totals that happen to be 0 and 1 show only by the label that stands in for an id."""
        for column in self._layout.skipped:
            if column < len(cells) and _SUMMARY.fullmatch(cells[column]):
                problem = f"the row {cells[column].strip()!r} is not a viewer: delete it"
                raise self._sheet.fault(line, column + 1, problem)

    def _read_closely(self, line: int, cells: list[str]) -> Viewer:
        width, filled = len(self._layout.header.cells), len(trimmed(cells))
        if filled > width or len(cells) < width:
            problem = f"the row has {filled} cells, but the header has {width}"
            raise self._sheet.fault(line, min(filled, width) + 1, problem)
        viewer = []
        for column, arm in self._layout.ads.items():
            answer = yes_or_no(cells[column])
            if answer is None:
                problem = f"{cells[column][:40]!r} under {arm!r} is not a yes or no, such as 1 or 0"
                if self._layout.holds_labels(column):
                    problem += f". {EXPECTED}"
                raise self._sheet.fault(line, column + 1, problem)
            viewer.append(answer)
        return tuple(viewer)
