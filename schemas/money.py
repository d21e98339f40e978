"""Amounts and currencies, as they are read everywhere."""

import re
from decimal import Decimal, InvalidOperation
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

from schemas.limits import MAX_ORDER_VALUE
from schemas.reading.vocabulary import MISSING
from schemas.values import is_blank

MILLIONTHS = 10**6
"""In one unit of money."""
_CURRENCY_SIGNS = {"€": "EUR", "£": "GBP"}
_CURRENCY_NAME = re.compile(r"[^\d:/]{1,20}|\d{1,3}")


def currency_of(value: object) -> str:
    """An order's, in upper case. Empty if it names none."""
    if is_blank(value) or (name := str(value).strip()).casefold() in MISSING:
        return ""
    # The names are counted in Redis, so a field that holds ids by mistake must not add one each.
    is_name = isinstance(value, str | int) and name.isprintable() and _CURRENCY_NAME.fullmatch(name)
    return _CURRENCY_SIGNS.get(name, name.upper()) if is_name else "UNREADABLE"


def _currency_code(value: object) -> str:
    if not re.fullmatch("[A-Z]{3,8}", code := currency_of(value)):
        raise ValueError("must be a currency's code, such as EUR")
    return code


Currency = Annotated[str, BeforeValidator(_currency_code)]


def _millionths(value: object) -> int:
    # Going through text keeps 59.90 from becoming 59.899999.
    try:
        amount = Decimal(str(value))
    except InvalidOperation:
        raise ValueError('must be a plain number, such as 59.9 or "59.90"') from None
    if not (amount.is_finite() and 0 <= amount <= MAX_ORDER_VALUE):
        raise ValueError(f"must be a number from 0 to {MAX_ORDER_VALUE:,}")
    return round(amount * MILLIONTHS)


Money = Annotated[
    int,
    BeforeValidator(_millionths),
    WithJsonSchema({"type": ["number", "string"], "minimum": 0, "maximum": MAX_ORDER_VALUE}),
]
"""Written in units, held as whole millionths."""
