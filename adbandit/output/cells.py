"""Users' text in a CSV file, written so that a spreadsheet keeps it as text."""

import re

from schemas.printing import printable

# Many locales split a row at semicolons, whatever the quotes say.
_FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[=+\-@])')
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NUMBER_OR_DATE = re.compile(rf"(?=.*\d)[-\d.,:/%$€£ ]*(({_MONTH}|e\+?)[-\d.,/ ]*)?", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"0|[1-9]\d{0,10}")


def as_text(name: str) -> str:
    """A spreadsheet leaves a cell alone if a quote comes first."""
    # An export has an id in every row, so the usual ones are spared the two slow steps.
    if not name.isprintable():
        name = printable(name)
    if ";" in name or not name[:1].isalnum():
        name = _FORMULA_START.sub(r"\1'", name)
    altered = _NUMBER_OR_DATE.fullmatch(name) and not _PLAIN_NUMBER.fullmatch(name)
    return "'" + name if altered else name
