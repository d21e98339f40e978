"""Names, money, durations and times, as they are read and written everywhere."""

import math
import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from numbers import Integral
from typing import Annotated, Any
from unicodedata import category

from pydantic import (
    AfterValidator,
    BeforeValidator,
    GetJsonSchemaHandler,
    GetPydanticSchema,
    PlainSerializer,
    WithJsonSchema,
)
from pydantic_core import core_schema

from schemas.limits import MAX_ID_LENGTH, MAX_NAME_LENGTH, MAX_ORDER_VALUE
from schemas.vocabulary import MISSING

MILLIONTHS = 10**6
"""In one unit of money."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_END_OF_MOMENTS_MS = (datetime(9999, 1, 1, tzinfo=UTC) - _EPOCH) // _MILLISECOND
_FRACTIONS = [f".{ms:03}Z" for ms in range(1000)]
_UNITS_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_DATE = r"20\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_DURATION_PART = r"(\d{1,15}(?:\.\d+)?) ?(ms|[smhd])"
# From here up, a float stands for more than one whole number.
_EXACT_FLOATS_END = 2**53
# Epoch times are told apart by size: 1e11 seconds is the year 5138, and 1e11 milliseconds is 1973.
_MICROSECONDS_PER_UNIT_BELOW = {1e11: 1e6, 1e14: 1e3, 1e17: 1, 1e20: 1e-3}
# What apps and trackers send for a viewer who has no id. Zeros are told by their digits.
_NOBODY = MISSING | {
    "-1",
    "na",
    "n/a",
    "unknown",
    "anonymous",
    "guest",
    "false",
    "not set",
    "object object",
}
_CURRENCY_SIGNS = {"€": "EUR", "£": "GBP"}
_CURRENCY_NAME = re.compile(r"[^\d:/]{1,20}|\d{1,3}")


def _digits(number: object) -> str:
    # Fractions are refused: 1.50 and 1.5 are one number, but would be two ids.
    exact = isinstance(number, float) and number.is_integer() and abs(number) < _EXACT_FLOATS_END
    if isinstance(number, bool) or not (exact or isinstance(number, Integral)):
        raise ValueError
    return str(int(number))  # type: ignore[call-overload]


def _word(value: object) -> str:
    if type(value) is int:
        return str(value)
    if isinstance(value, bool):
        return str(value).lower()
    # NaN and infinity are no words: pandas writes NaN for a value that is missing.
    is_fraction = isinstance(value, float) and value % 1 > 0
    return str(value) if is_fraction else _digits(value)


def _text_or(
    convert: Callable[[object], str], others: list[str], length: tuple[int, int], message: str
) -> GetPydanticSchema:
    """Text, or a value of the `others` JSON types that `convert` turns into text."""

    def text() -> core_schema.StringSchema:
        return core_schema.str_schema(min_length=length[0], max_length=length[1], strict=True)

    def schema(_type: object, _handler: object) -> core_schema.UnionSchema:
        return core_schema.union_schema(
            [text(), core_schema.no_info_before_validator_function(convert, text())],
            mode="left_to_right",
            custom_error_type="text_expected",
            custom_error_message="must be text of {} to {} characters, ".format(*length) + message,
            serialization=core_schema.simple_ser_schema("str"),
        )

    def json_schema(_schema: object, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        if handler.mode == "serialization":
            return {"type": "string"}
        bounds = {"number": {"minimum": 1 - _EXACT_FLOATS_END, "maximum": _EXACT_FLOATS_END - 1}}
        return {"anyOf": [handler(text()), *({"type": t, **bounds.get(t, {})} for t in others)]}

    return GetPydanticSchema(schema, json_schema)


Id = Annotated[str, _text_or(_digits, ["integer"], (1, MAX_ID_LENGTH), "or a whole number")]
Name = Annotated[str, _text_or(_digits, ["integer"], (1, MAX_NAME_LENGTH), "or a whole number")]
Word = Annotated[
    str, _text_or(_word, ["number", "boolean"], (0, MAX_NAME_LENGTH), "a number or a boolean")
]


def _somebody(user_id: str) -> str | None:
    """All who share a placeholder would be one user, with one ad and one side of the holdout."""
    word = user_id.strip(" (<[{}]>)").casefold()
    return None if word in _NOBODY or not word.strip("0-.") else user_id


UserId = Annotated[Id, AfterValidator(_somebody)]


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


def is_blank(value: object) -> bool:
    """How JSON, a form and a data frame each write a value that they lack."""
    if value is None:
        return True
    return (
        not value.strip()
        if isinstance(value, str)
        else isinstance(value, float) and math.isnan(value)
    )


def as_words(values: Iterable[object]) -> list[str | None]:
    """As a `Word` is read, but None for each value that is empty or is no word."""
    words = [value if isinstance(value, str) else _word_or_empty(value) for value in values]
    return [word if 0 < len(word) <= MAX_NAME_LENGTH else None for word in words]


def _word_or_empty(value: object) -> str:
    try:
        return "" if value is None else _word(value)
    except ValueError:
        return ""


def as_number(value: Any) -> float | None:
    """From a JSON number or from text. None for anything else, and for NaN and infinity."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and not isinstance(value, bool) else None


def format_number(number: float) -> str:
    """With all its digits, and with no point if it is whole."""
    # Adding zero turns -0.0 into 0.0.
    return repr(number + 0.0).removesuffix(".0")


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


def read_time(value: object) -> int | None:
    """Epoch milliseconds, from an epoch number in any unit or from ISO 8601 with a zone."""
    text = str(value).strip()
    try:
        if ":" in text:
            moment = datetime.fromisoformat(text.upper())
            return epoch_ms(moment) if moment.tzinfo else None
        number = float(text)
    except ValueError:
        return None
    for end, microseconds in _MICROSECONDS_PER_UNIT_BELOW.items():
        if 0 < number < end:
            return round(number * microseconds) // 1000
    return None


def parse_duration(value: Any) -> int:
    """Milliseconds in a text such as `250ms` or `1h30m`. A bare number names no unit."""
    if not isinstance(value, str) or not re.fullmatch(f"(?:{_DURATION_PART} ?)+", value):
        raise ValueError("must be a duration with its unit, such as 250ms, 30s, 5m, 2h or 1d")
    return round(sum(float(n) * _UNITS_MS[unit] for n, unit in re.findall(_DURATION_PART, value)))


def format_duration(ms: int) -> str:
    unit = next(unit for unit, size in _UNITS_MS.items() if ms % size == 0)
    return f"{ms // _UNITS_MS[unit]}{unit}"


Duration = Annotated[
    int,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration),
    WithJsonSchema({"type": "string", "examples": ["250ms", "30m"]}),
]
"""Written with a unit, held as milliseconds."""


def epoch_ms(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def rfc3339(ms: int) -> str:
    return _whole_seconds(ms // 1000) + _FRACTIONS[ms % 1000]


@lru_cache(maxsize=1024)
def _whole_seconds(seconds: int) -> str:
    return (_EPOCH + timedelta(seconds=seconds)).isoformat().removesuffix("+00:00")


def _moment(value: object) -> int:
    # A date such as 20270301 would pass for a number of seconds, and so for a day in 1970.
    is_date = ":" not in value if isinstance(value, str) else re.fullmatch(_DATE, str(value))
    if (ms := read_time(value)) is None or is_date:
        raise ValueError("must be a time with its zone, such as 2027-03-01T09:00:00+01:00")
    if not 0 <= ms < _END_OF_MOMENTS_MS:
        raise ValueError("must be in the years 1970 to 9998")
    return ms


Moment = Annotated[
    int,
    BeforeValidator(_moment),
    PlainSerializer(rfc3339),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
"""Written with a zone or as an epoch number, held as epoch milliseconds."""


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer a terminal."""
    return "".join(c if _is_harmless(c) else c.encode("unicode_escape").decode() for c in text)


def _is_harmless(character: str) -> bool:
    # Wide and no-break spaces, and the joiners of emoji and of Persian, are ordinary writing.
    return character.isprintable() or category(character) == "Zs" or character in "\u200c\u200d"
