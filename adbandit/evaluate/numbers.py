"""Columns of numbers and of flags, as people and spreadsheets write them."""

import math
import re
from contextlib import suppress

import numpy as np

from adbandit.evaluate.source import Cells
from producer.sheet import yes_or_no
from worker.core.table import Floats, Mask

_BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"}
_MONEY_AND_SPACES = re.compile(r"[\s$€£¥'’]|\b(usd|eur|gbp|chf)\b")  # noqa: RUF001
_LETTERS = {"t": True, "f": False}
# Such as 1,234, which is over a thousand in London and just over one in Berlin.
_EITHER_WAY = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_FORMS = {
    ".": re.compile(r"[-+]?(\d{1,3}(,\d{2,3})*,\d{3}|\d*)(\.\d*)?(e[-+]?\d+)?"),
    ",": re.compile(r"[-+]?(\d{1,3}(\.\d{3})+|\d*)(,\d*)?(e[-+]?\d+)?"),
}
"""By the decimal mark."""


def is_blank(value: object) -> bool:
    return str(value).strip().lower() in _BLANKS


def read_numbers(cells: Cells) -> Floats:
    """For each distinct value. A yes is 1, a no is 0, and a blank is NaN."""
    with suppress(ValueError, TypeError):
        numbers = np.array(cells.values, float)
        if numbers.ndim == 1 and not np.isinf(numbers).any():
            return numbers
    texts = [_MONEY_AND_SPACES.sub("", str(value).lower()) for value in cells.values]
    mark, numbers = _decimal_mark(cells, texts), np.full(len(texts), math.nan)
    for code, text in enumerate(texts):
        if not is_blank(text):
            if (number := _number(text, mark)) is None:
                raise cells.refuse(code, "is not a number, nor a yes or no")
            numbers[code] = number
    return numbers


def read_flags(cells: Cells) -> Mask:
    """For each row. A blank is a no."""
    flags: Mask = (read_numbers(cells) > 0)[cells.codes]
    return flags


def _decimal_mark(cells: Cells, texts: list[str]) -> str:
    """One for the whole column, from the first number that can be read in only one way."""
    marked = [(code, text.removesuffix("%")) for code, text in enumerate(texts)]
    for _, text in marked:
        marks = [mark for mark, form in _FORMS.items() if form.fullmatch(text)]
        if text.lstrip("-").startswith(("0,", "0.")):
            return text.lstrip("-")[1]
        if len(marks) == 1 and not _EITHER_WAY.fullmatch(text):
            return marks[0]
    for code, text in marked:
        if "," in text and _EITHER_WAY.fullmatch(text):
            plain, decimal = text.replace(",", ""), text.replace(",", ".")
            raise cells.refuse(code, f"could mean {plain} or {decimal}. Write it as one of those")
    return "."


def _number(text: str, mark: str) -> float | None:
    if text.isalpha():
        return _LETTERS.get(text, yes_or_no(text))
    digits = text.removesuffix("%")
    if not (_FORMS[mark].fullmatch(digits) and re.match(r"\W*\d", digits)):
        return None
    number = float(digits.replace("," if mark == "." else ".", "").replace(",", "."))
    return number / (1 if digits == text else 100) if math.isfinite(number) else None
