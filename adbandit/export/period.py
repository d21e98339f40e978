"""`--since` and `--until`, each a day or a time."""

import re
from datetime import UTC, datetime

from schemas.errors import UserError
from schemas.times import epoch_ms, parse_duration

_DAY_MS = parse_duration("1d")
_END_OF_TIME = 2**62


def period(since: str | None, until: str | None) -> range:
    """In epoch milliseconds. As in `stats`, a day is a UTC day and is included at either end."""
    start = 0 if since is None else _bound("--since", since, 0)
    end = _END_OF_TIME if until is None else _bound("--until", until, _DAY_MS)
    if since is not None and start >= end:
        raise UserError("--since must be before --until")
    return range(start, end)


def _bound(option: str, text: str, into_day: int) -> int:
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text.strip()):
            return epoch_ms(moment.replace(tzinfo=UTC)) + into_day
        if moment.tzinfo:
            return epoch_ms(moment)
    except ValueError:
        pass
    raise UserError(
        f"{option}: {text!r} is neither a day, such as 2027-03-01, "
        "nor a time with its zone, such as 2027-03-01T09:00:00+01:00"
    )
