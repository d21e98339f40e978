"""Which row of a click file is its header, among the titles above it and the viewers below."""

import re
from collections.abc import Iterable

from schemas.errors import UserError
from schemas.tables.numbers import plain_number
from schemas.tables.table import FileRow, TableFile, usual_width

_DATE = re.compile(
    r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.? (\d\d?, )?\d{4}\b"
    r"|\b\d{4}-\d\d-\d\d|\b\d\d?[./]\d\d?[./]\d{4}\b",
    re.IGNORECASE,
)


def yes_or_no(cell: str) -> bool | None:
    """What a cell answers, if it is an answer. A percentage is a rate."""
    number = plain_number(cell)
    return bool(number) if number in (0, 1) and "%" not in cell else None


def count_answers(cells: Iterable[str]) -> int:
    return sum(yes_or_no(cell) is not None for cell in cells)


def find_header(table: TableFile) -> FileRow:
    """The first row that is as wide as the viewers' rows and is not plainly a title."""
    rows = table.head
    if not table.separator:
        return rows[0]
    width = usual_width([row for row in rows if count_answers(row.cells)] or rows)
    header, *below = [row for row in rows if len(row.cells) >= width]
    while below and _is_title(header, over=below[0]):
        header = below.pop(0)
    if _holds_figures(header):
        # Ads may be named by numbers, but not under a row that could be a header short of a name.
        above = rows[: rows.index(header)]
        header = next((row for row in above if len(row.cells) > max(1, width / 2)), header)
    # Ads may be named On and Off, if no viewer answers with those words.
    answers = {cell.strip().lower() for row in below for cell in row.cells}
    has_own_words = answers.isdisjoint(cell.strip().lower() for cell in header.cells)
    if _is_viewer(header, table) and (_holds_figures(header) or not has_own_words):
        raise table.fault(header.line, 0, "the first row must name the ads")
    return header


def require_viewer_under(header: FileRow, table: TableFile) -> None:
    for row in table.head[table.head.index(header) + 1 :][:1]:
        # A viewer with a faulty cell gets a better message when the rows are read.
        if not _is_viewer(row, table) and 2 * count_answers(row.cells) < len(row.cells):
            raise UserError(
                f"{table.path}: line {row.line}: this is not a viewer. Delete it if it holds "
                f"totals, rates, sizes or units, or delete line {header.line} if this one "
                "names the ads"
            )


def _is_viewer(row: FileRow, table: TableFile) -> bool:
    """Whether it has an answer in each column in which most rows have one."""
    rows = [each for each in table.head if count_answers(each.cells)]
    answers = [
        row.cell(column)
        for column in range(usual_width(rows))
        if 2 * count_answers(each.cell(column) for each in rows) >= len(rows)
    ]
    return count_answers(answers) == len(answers) > 0


def _holds_figures(row: FileRow) -> bool:
    """Half is enough, since a label such as "Total" may stand beside them."""
    return 2 * sum(bool(re.match(r"\W*\d", cell)) for cell in row.cells) >= len(row.cells)


def _is_title(row: FileRow, over: FileRow) -> bool:
    """A phrase with one date and a space after its commas, over names with no such space."""
    is_phrase = _is_spaced(row) and len(_DATE.findall(",".join(row.cells))) == 1
    return is_phrase and not _is_spaced(over) and not _holds_figures(over)


def _is_spaced(row: FileRow) -> bool:
    return any(cell.startswith(" ") for cell in row.cells[1:])
