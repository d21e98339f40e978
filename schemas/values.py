"""Ids, names, words and numbers, as they are read everywhere."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Annotated, Any

from pydantic import AfterValidator, GetJsonSchemaHandler, GetPydanticSchema
from pydantic_core import core_schema

from schemas.limits import MAX_ID_LENGTH, MAX_NAME_LENGTH
from schemas.reading.vocabulary import MISSING

# From here up, a float stands for more than one whole number.
_EXACT_FLOATS_END = 2**53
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


def is_blank(value: object) -> bool:
    """How JSON, a form and a data frame each write a value that they lack."""
    if value is None:
        return True
    return (
        not value.strip()
        if isinstance(value, str)
        else isinstance(value, float) and math.isnan(value)
    )


def as_word(value: object) -> str | None:
    """As a `Word` is read, but None for a value that is empty or is no word."""
    if not isinstance(value, str):
        try:
            value = "" if value is None else _word(value)
        except ValueError:
            return None
    return value if 0 < len(value) <= MAX_NAME_LENGTH else None


def as_number(value: Any) -> float | None:
    """From a JSON number or from text. None for anything else, and for NaN and infinity."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and not isinstance(value, bool) else None
