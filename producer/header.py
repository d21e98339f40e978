"""Which row of a click file is its header, among the titles above it and the figures below."""

import re

from producer.sheet import Row, Sheet, count_answers, usual_width, yes_or_no
from schemas.errors import UserError

# Such as 19, 4.5%, $12, 300x250 or 15 s.
_FIGURE = re.compile(r"\W*\d[\d\W]*(e[+-]?\d+|x\s*\d+)?\s*[a-z]{0,2}\W*", re.IGNORECASE)
_UNIT = re.compile(
    r"\W*(clicks?|clicked|count|bool(ean)?|flag|int\d*|float\d*|y(es)?/no?|n/a|px|ms|kb|%|-)\W*"
    r"|\(.*\)|\[.*\]",
    re.IGNORECASE,
)
_DATE = re.compile(
    r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.? (\d\d?, )?\d{4}\b"
    r"|\b\d{4}-\d\d-\d\d|\b\d\d?[./]\d\d?[./]\d{4}\b",
    re.IGNORECASE,
)


def find_header(sheet: Sheet) -> Row:
    """The first row that is as wide as the data and is not plainly a title."""
    if not sheet.head:
        raise UserError(f"{sheet.path}: the file is empty")
    width = usual_width(sheet.head)
    above = _above_the_data(sheet) or sheet.head
    if _is_data(above[0], _answer_columns(sheet)) and len(above[0].cells) >= width:
        raise sheet.fault(above[0].line, 1, "the first row must name the ads")

    wide = [row for row in above if len(row.cells) >= width]
    while len(wide) > 1 and _is_title(sheet, wide[0], over=wide[1]):
        wide.pop(0)
    if not wide:
        return max(above, key=lambda row: len(row.cells))
    if _holds_figures(wide[0]):
        # Ads may be named by numbers, but not under a row that could be a header short of a name.
        for row in above[: above.index(wide[0])]:
            if len(row.cells) > max(1, width / 2):
                return row
    return wide[0]


def require_data_under(sheet: Sheet, header: Row) -> None:
    """Refuse a second row of headings, and a row of totals, rates, sizes or units."""
    row = next((row for row in _above_the_data(sheet) if row.line > header.line), None)
    # A viewer with a faulty cell gets a better message when the rows are read.
    if row is None or 2 * count_answers(row.cells) >= len(row.cells):
        return
    if _holds_figures(row):
        raise UserError(
            f"{sheet.path}: line {row.line}: this looks like a row of totals, rates, sizes or "
            f"units under the header on line {header.line}, and not like a viewer. Delete it, "
            f"or delete line {header.line} if that is a title"
        )
    if len(row.cells) >= len(header.cells):
        raise UserError(
            f"{sheet.path}: line {row.line}: either this or line {header.line} could be the "
            "header. Delete the one that does not name the ads"
        )


def _answer_columns(sheet: Sheet) -> list[int]:
    rows = [row for row in sheet.head if count_answers(row.cells)]
    return [
        column
        for column in range(usual_width(rows))
        if 2 * count_answers([row.cell(column) for row in rows]) >= len(rows)
    ]


def _is_data(row: Row, columns: list[int]) -> bool:
    return bool(columns) and all(yes_or_no(row.cell(column)) is not None for column in columns)


def _above_the_data(sheet: Sheet) -> list[Row]:
    """Empty if the data starts at once, or never."""
    columns = _answer_columns(sheet)
    start = next((i for i, row in enumerate(sheet.head) if _is_data(row, columns)), 0)
    return sheet.head[:start]


def _holds_figures(row: Row) -> bool:
    """Half is enough, since a label such as "Total" may stand beside them."""
    cells = [cell for cell in row.cells if cell]
    figures = sum(bool(_FIGURE.fullmatch(cell) or _UNIT.fullmatch(cell)) for cell in cells)
    return 2 * max(figures, count_answers(cells)) >= len(cells)


def _is_title(sheet: Sheet, row: Row, over: Row) -> bool:
    """A phrase with one date and a space after its commas, over names with no such space."""
    text, spaced = sheet.text_of(row), f"{sheet.delimiter} "
    is_phrase = spaced in text and len(_DATE.findall(text)) == 1
    return is_phrase and spaced not in sheet.text_of(over) and not _holds_figures(over)
