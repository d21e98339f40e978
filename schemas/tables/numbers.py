"""Numbers, amounts of money, and yes or no, as people and spreadsheets write them."""

import math
import re
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from schemas.reading.vocabulary import NO, NO_NUMBER, YES
from schemas.tables.column import Column

_WORDS = dict.fromkeys(YES, 1.0) | dict.fromkeys(NO, 0.0)
_CURRENCY = re.compile(r"[A-Z]{0,2}[$¢-¥\u20a0-\u20c0]|[A-Z]{3}|usd|eur|gbp|chf")
_CODES = {"$": "USD", "US$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR"}
_SPACES = re.compile(r"[\s'\N{RIGHT SINGLE QUOTATION MARK}]")
# Such as 1,234, which is over a thousand in London and just over one in Berlin.
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_UNDER_A_THOUSAND = re.compile(r"[-+]?[1-9]\d{0,2}")
_FORMS = {
    ".": re.compile(r"[-+]?([1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d*)(\.\d*)?([eE][-+]?\d+)?%?"),
    ",": re.compile(r"[-+]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?([eE][-+]?\d+)?%?"),
}
"""By the decimal mark."""


def is_blank(text: str) -> bool:
    return text.strip().lower() in NO_NUMBER


def plain_number(text: str) -> float | None:
    """Of one that has no thousands, so that either mark is the decimal one. A yes is 1."""
    text = text.strip().lower()
    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        return _WORDS.get(text)
    if not math.isfinite(number):
        return None
    return number / 100 if text.endswith("%") else number


def read_numbers(column: Column) -> NDArray[np.float64]:
    """For each distinct value, as `plain_number` reads it. A blank is NaN."""
    if (numbers := _as_floats(column)) is not None:
        return numbers
    return _each(column, column.values, plain_number)


def read_amounts(column: Column, decimal: str | None, beside: Column | None) -> NDArray[np.float64]:
    """As `read_numbers`, but with thousands and one currency.

    `decimal` is the mark that the user has stated. Without one, the numbers `beside` may show it.
    """
    if column.is_number:
        return read_numbers(column)
    has_points = (decimal or _sure_mark(column.values)) == "."
    if has_points and (numbers := _as_floats(column)) is not None:
        return numbers
    texts, has_currency = _without_currency(column)
    mark = decimal or _sure_mark(texts) or _implied_mark(column, texts, has_currency, beside)
    return _each(column, texts, partial(_amount, mark))


def _as_floats(column: Column) -> NDArray[np.float64] | None:
    """The quick way, for a column that a program wrote."""
    try:
        numbers = np.array([each or "nan" for each in column.values], float)
    except ValueError:
        return None
    return None if np.isinf(numbers).any() else numbers


def _each(
    column: Column, texts: list[str], read: Callable[[str], float | None]
) -> NDArray[np.float64]:
    numbers = [math.nan if is_blank(text) else read(text) for text in texts]
    if None in numbers:
        problem = "is not a number like the others, nor a yes or no"
        raise column.refuse(numbers.index(None), problem)
    return np.array(numbers)


def _split_currency(value: str) -> tuple[str, str]:
    """The number and the currency's code. Nothing is the same in any currency, so 0 has none."""
    number, signs = _SPACES.sub("", _CURRENCY.sub("", value)), _CURRENCY.findall(value)
    # A word such as YES looks like a currency's code.
    if not signs or not re.search(r"[\d-]", number):
        return _SPACES.sub("", value), ""
    # In "$40 CAD", the code says more than the sign.
    sign = max(signs, key=len)
    return number, _CODES.get(sign, sign.upper()) if re.search("[1-9]", number) else ""


def _without_currency(column: Column) -> tuple[list[str], bool]:
    """And whether there was one."""
    texts, currencies = zip(*map(_split_currency, column.values), strict=True)
    first, *others = [each for each in dict.fromkeys(currencies) if each] or [""]
    if others:
        problem = f"is not in {first}, as the amounts above are. Convert all to one currency"
        raise column.refuse(currencies.index(others[0]), problem)
    return list(texts), bool(first)


def _sure_mark(texts: list[str]) -> str | None:
    """The decimal mark of the first number that can be read in only one way."""
    for text in texts:
        marks = [mark for mark, form in _FORMS.items() if form.fullmatch(text)]
        if len(marks) == 1:
            return marks[0]
    return None


def _implied_mark(
    column: Column, texts: list[str], has_currency: bool, beside: Column | None
) -> str:
    """For a column in which every mark could be either."""
    unclear = list(filter(_EITHER_WAY.fullmatch, texts))
    if not unclear:
        return "."
    text = unclear[0]
    mark, own = _sure_mark(beside.values) if beside else None, text[-4]
    # A point is the usual decimal mark, except between semicolons. But what writes 0 for 0.000
    # would write 2.5 for 2.500.
    is_padded = "0" in texts and any(each.endswith("0") for each in unclear)
    if mark is None and own == "." and column.table.separator != ";" and not is_padded:
        mark = "."
    # Prices have no three decimals, and 2.500 beside 500 is likelier a thousand times as much.
    seems_thousands = has_currency or any(map(_UNDER_A_THOUSAND.fullmatch, texts))
    if mark is None or (mark == own and seems_thousands):
        raise column.refuse(
            texts.index(text),
            f"could mean {text.replace(own, '')} or {text.replace(own, '.')}. Give the file's "
            "decimal mark, as --decimal . or --decimal ,",
        )
    return mark


def _amount(mark: str, text: str) -> float | None:
    if _FORMS[mark].fullmatch(text):
        return plain_number(text.replace("," if mark == "." else ".", ""))
    return _WORDS.get(text.lower())
