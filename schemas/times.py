"""Times and durations, as they are read and written everywhere."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_END_OF_MOMENTS_MS = (datetime(9999, 1, 1, tzinfo=UTC) - _EPOCH) // _MILLISECOND
_FRACTIONS = [f".{ms:03}Z" for ms in range(1000)]
_UNITS_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_DATE = r"20\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_DURATION_PART = r"(\d{1,15}(?:\.\d+)?) ?(ms|[smhd])"
# Epoch times are told apart by size: 1e11 seconds is the year 5138, and 1e11 milliseconds is 1973.
_MICROSECONDS_PER_UNIT_BELOW = {1e11: 1e6, 1e14: 1e3, 1e17: 1, 1e20: 1e-3}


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
