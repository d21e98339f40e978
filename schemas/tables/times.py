"""A column of times. Only their order and their distances matter, so one with no zone is UTC."""

import numpy as np
from numpy.typing import NDArray

from schemas.tables.column import Column
from schemas.times import read_time
from schemas.values import as_number

_DAYS = (
    *("%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y", "%m-%d-%Y", "%d-%m-%Y", "%d.%m.%Y"),
    *("%d.%m.%y", "%Y/%m/%d", "%Y-%m-%d", "%Y%m%d", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y"),
    *("%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_CLOCKS = (
    *("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"),
    *("T%H", "_%H:%M:%S", "T%H%M%S", "T%H%M%SZ"),
)
# Spreadsheets count days from 1899-12-30. These are the years 1970 to 2099.
_SERIAL_DAYS, _MS_PER_DAY = (25_569, 73_050), 86_400_000
# DuckDB would take the 27 of 1/2/27 for the year 27.
_YEAR_1000_MS = -30_610_224_000_000
_WAY_OUT = "Write times as in 2027-03-01T09:00:00Z, or go by the order of rows with --column time="
_NO_TIME = f"is not a time like the others. {_WAY_OUT}"


def read_times(column: Column, days: Column | None = None) -> NDArray[np.int64]:
    """For each row, in milliseconds. A column that has only the time of day needs the `days`."""
    text = f"trim({column.sql})"
    if days:
        is_clock = rf"regexp_matches({text}, '^\d\d?:')"
        text = f"if({is_clock}, trim({days.sql}) || ' ' || {text}, {text})"
    [[first]] = column.table.fetch(f"SELECT {text} FROM body LIMIT 1")
    if as_number(first) is not None:
        return _from_numbers(column)

    readers = _readers_of_first_row(column, text)
    readings = _milliseconds(column, readers[:1])
    # A time that starts with its year can be read in only one way.
    if not first[:4].isdigit() or np.isnan(readings).any():
        readings += _milliseconds(column, readers[1:])
    whole = [reading for reading in readings if not np.isnan(reading).any()]
    if not whole:
        furthest = max((int(np.isnan(each).argmax()) for each in readings), default=0)
        raise column.refuse_row(furthest, _NO_TIME)
    if len({reading.argsort(kind="stable").tobytes() for reading in whole}) > 1:
        raise column.refuse_row(0, f"could have the day or the month first. {_WAY_OUT}")
    # Where both give one order, a log more likely spans days than months.
    return min(whole, key=np.ptp).astype(np.int64)


def _readers_of_first_row(column: Column, text: str) -> list[str]:
    """The SQL of each way to read a time that fits the first row."""
    # DuckDB takes no comma before a fraction, no space before an offset, and not always " UTC".
    plain = rf"regexp_replace(upper({text}), '(:\d\d),(\d)', '\1.\2')"
    plain = rf"regexp_replace({plain}, ' UTC$| ([+-]\d\d:?\d\d)( [A-Z]+)?$', '\1')"
    readers = [f"coalesce(try_cast({text} AS TIMESTAMPTZ), try_cast({plain} AS TIMESTAMPTZ))"]
    readers += [f"try_strptime({plain}, {[day + clock for clock in _CLOCKS]})" for day in _DAYS]
    fits = _milliseconds(column, readers, "LIMIT 1")
    return [sql for sql, [ms] in zip(readers, fits, strict=True) if not np.isnan(ms)]


def _milliseconds(column: Column, readers: list[str], limit: str = "") -> list[NDArray[np.float64]]:
    """What each reader makes of the rows, with NaN where it fails."""
    if not readers:
        return []
    each = ", ".join(f"coalesce(epoch_ms({sql})::DOUBLE, 'NaN')" for sql in readers)
    readings = column.table.fetch(f"SELECT {each} FROM (FROM body {limit})")
    return [np.where(reading >= _YEAR_1000_MS, reading, np.nan) for reading in readings]


def _from_numbers(column: Column) -> NDArray[np.int64]:
    [numbers] = column.table.fetch(
        f"SELECT coalesce(try_cast({column.sql} AS DOUBLE), -1) FROM body"
    )
    if len(bad := np.flatnonzero(~((numbers >= 0) & (numbers < 1e20)))):
        raise column.refuse_row(bad[0], _NO_TIME)
    latest = max(numbers.max(), 1)
    is_serial = _SERIAL_DAYS[0] <= numbers.min() and latest <= _SERIAL_DAYS[1]
    unit = _MS_PER_DAY if is_serial else (read_time(latest) or 0) / latest
    times: NDArray[np.int64] = np.rint(numbers * unit).astype(np.int64)
    return times
