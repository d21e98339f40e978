"""A column of times. Only their order and their distances matter, so one with no zone is UTC."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from itertools import product

import numpy as np

from adbandit.evaluate.source import Cells
from schemas.values import as_number, read_time
from worker.core.table import Ints

_DAYS = (
    *("%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y", "%m-%d-%Y", "%d-%m-%Y"),
    *("%d.%m.%Y", "%d.%m.%y", "%Y/%m/%d", "%Y-%m-%d", "%d-%b-%Y", "%d-%b-%y"),
    *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
# Spreadsheets count days from 1899-12-30. These are the years 1970 to 2099.
_SERIAL_DAYS, _MS_PER_DAY = (25_569, 73_050), 86_400_000
_EPOCH, _LOCAL_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)
_WAY_OUT = "Write times as in 2027-03-01T09:00:00Z, or go by the order of rows with --column time="


def read_times(cells: Cells) -> Ints:
    """For each row, in milliseconds."""
    if as_number(cells.values[0]) is not None:
        return _from_numbers(cells)[cells.codes]
    texts = [str(value).strip().removesuffix(" UTC") for value in cells.values]
    readers = [datetime.fromisoformat, *map(_reader, _forms_of(texts[0]))]
    readings = [_read_while_possible(read, texts) for read in readers]
    whole = [np.array(reading) for reading in readings if len(reading) == len(texts)]
    if not whole:
        raise cells.refuse(max(map(len, readings)), f"is not a time like the others. {_WAY_OUT}")
    if any((whole[0].argsort() != other.argsort()).any() for other in whole[1:]):
        raise cells.refuse(0, f"could have the day or the month first. {_WAY_OUT}")
    times: Ints = np.rint(min(whole, key=np.ptp) * 1000).astype(np.int64)[cells.codes]
    return times


def _from_numbers(cells: Cells) -> Ints:
    try:
        numbers = np.array(cells.values, float)
    except (TypeError, ValueError):
        numbers = np.array(list(map(as_number, cells.values)), float)
    if len(bad := np.flatnonzero(~((numbers >= 0) & (numbers < 1e20)))):
        raise cells.refuse(bad[0], f"is not a time like the others. {_WAY_OUT}")
    latest = max(numbers.max(), 1)
    is_serial = _SERIAL_DAYS[0] <= numbers.min() and latest <= _SERIAL_DAYS[1]
    unit = _MS_PER_DAY if is_serial else (read_time(latest) or 0) / latest
    times: Ints = np.rint(numbers * unit).astype(np.int64)
    return times


def _forms_of(text: str) -> list[Sequence[str]]:
    """For each way to read its date, the forms with a time of day, the one that fits first."""
    found: list[Sequence[str]] = []
    for day, clock in product(_DAYS, _CLOCKS):
        with suppress(ValueError):
            datetime.strptime(text, day + clock)
            found.append([day + each for each in (clock, *_CLOCKS)])
    return found


def _reader(forms: Sequence[str]) -> Callable[[str], datetime]:
    return cache(partial(_in_any_form, forms))


def _in_any_form(forms: Sequence[str], text: str) -> datetime:
    for form in forms:
        with suppress(ValueError):
            return datetime.strptime(text, form)
    raise ValueError


def _read_while_possible(read: Callable[[str], datetime], texts: list[str]) -> list[float]:
    """In epoch seconds."""
    seconds: list[float] = []
    with suppress(ValueError):
        seconds.extend(
            (moment - (_EPOCH if moment.tzinfo else _LOCAL_EPOCH)).total_seconds()
            for moment in map(read, texts)
        )
    return seconds
