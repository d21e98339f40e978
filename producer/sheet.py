"""A text file as rows of cells, whichever encoding and delimiter it was saved with."""

import csv
import math
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from schemas.errors import UserError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# The comma is last and so loses a tie, since it also stands inside numbers and names.
_DELIMITERS = "\t;|,"
_HEAD_BYTES = 1 << 20
_HEAD_ROWS = 50
_WORDS = {"true": True, "yes": True, "y": True, "false": False, "no": False, "n": False}


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Sheet:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._encoding = self._find_encoding()
        self.delimiter = max(_DELIMITERS, key=self._fit)
        self.head = self._head(self.delimiter)
        """The first rows, trimmed."""

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """The rows that are not blank, with their line numbers."""
        return self._rows(self.delimiter)

    def text_of(self, row: Row) -> str:
        with self.path.open(encoding=self._encoding, newline="") as file:
            return next(islice(file, row.line - 1, None))

    def fault(self, line: int, column: int, problem: str) -> UserError:
        return UserError(f"{self.path}: line {line}, column {column}: {problem}")

    def _rows(self, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        with self.path.open(encoding=self._encoding, newline="") as file:
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
            try:
                for cells in reader:
                    if "".join(cells).strip():
                        yield reader.line_num, cells
            except (csv.Error, UnicodeError) as error:
                raise UserError(f"{self.path}: after line {reader.line_num}: {error}") from None

    def _head(self, delimiter: str) -> list[Row]:
        first = islice(self._rows(delimiter), _HEAD_ROWS)
        return [Row(line, trimmed(cells)) for line, cells in first]

    def _find_encoding(self) -> str:
        if not self.path.is_file():
            raise UserError(f"{self.path}: there is no such file")
        with self.path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if len(head) == _HEAD_BYTES and (end := head.rfind(b"\n") + 1):
            # A cut inside a character would rule out UTF-8, and an odd length UTF-16.
            head = head[: end - end % 2]
        # The first that fits, since the library's own ranking takes "5 €" for Windows-1252.
        matches = charset_normalizer.from_bytes(head, cp_isolation=_ENCODINGS, threshold=math.inf)
        match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
        if match is None or "\0" in str(match):
            raise UserError(f"{self.path}: this is not a text file; save it as CSV UTF-8")
        return "utf_8_sig" if match.encoding == "utf_8" else match.encoding

    def _fit(self, delimiter: str) -> tuple[bool, int, int]:
        """The right delimiter splits the rows, lays bare the most answers, and splits evenly."""
        try:
            head = self._head(delimiter)
        except UserError:
            # Under a wrong delimiter, a long header is one cell too large for the csv module.
            return False, 0, 0
        width = usual_width(head)
        answers = sum(count_answers(row.cells) for row in head)
        return width > 1, answers, sum(len(row.cells) == width for row in head)


def yes_or_no(cell: str) -> bool | None:
    """What a cell answers, if it is an answer."""
    text = cell.strip().lower()
    try:
        return {0.0: False, 1.0: True}.get(float(text.replace(",", ".")))
    except ValueError:
        return _WORDS.get(text)


def count_answers(cells: list[str]) -> int:
    return sum(yes_or_no(cell) is not None for cell in cells)


def trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def usual_width(rows: list[Row]) -> int:
    """How many cells most rows have. Rows with answers decide, so that titles cannot."""
    answering = [row for row in rows if count_answers(row.cells)]
    widths = Counter(len(row.cells) for row in answering or rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)
