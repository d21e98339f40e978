"""The argument `at`, in epoch seconds, as a time in milliseconds for each event."""

import time
from collections.abc import Sequence

import numpy as np

Times = float | Sequence[float] | None

# The year 2106. A larger number is nearly always a time in milliseconds.
_LATEST_SECOND = 2**32 - 1


def milliseconds(at: Times, count: int, earliest: int = 0, method: str = "stats") -> list[int]:
    if at is None:
        # The machine's clock may step back.
        return [max(round(time.time() * 1000), earliest)] * count
    if isinstance(at, float | int) and not isinstance(at, bool) and 0 <= at <= _LATEST_SECOND:
        times = [round(at * 1000)] * count
    else:
        times = _each_time(at, count)
    if times and (times[0] < earliest or times != sorted(times)):
        raise ValueError(f"at: the times given to {method} must not go backwards")
    return times


def _each_time(at: object, count: int) -> list[int]:
    seconds = np.asarray(at, object if isinstance(at, str) else None)
    if seconds.size and (
        seconds.dtype.kind not in "iuf" or not ((seconds >= 0) & (seconds <= _LATEST_SECOND)).all()
    ):
        raise ValueError("at: must be in seconds since 1970, such as time.time()")
    if seconds.shape not in ((), (count,)):
        raise ValueError(f"at: must be one time, or a list of {count}")
    times: list[int] = np.broadcast_to(np.rint(seconds * 1000.0).astype(np.int64), count).tolist()
    return times
