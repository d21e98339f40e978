"""Writing events for a sender's format, in which each field may have a dotted path of its own."""

from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

from schemas.reading.event_format import routes


def new_event(paths: Mapping[Any, str], **fields: object) -> dict[str, Any]:
    event: dict[str, Any] = {}
    for field, value in fields.items():
        put(event, paths.get(field, field), value)
    return event


def get(event: Any, path: str) -> Any:
    """None if the event has nothing there."""
    for route in routes(path):
        with suppress(LookupError, TypeError):
            return reduce(getitem, route, event)
    return None


def put(holder: Any, path: str, value: object) -> None:
    """A number below the top is an index in a list. Raises TypeError if a value is in the way."""
    step, _, rest = path.partition(".")
    key: int | str = step
    if isinstance(holder, dict):
        holder.setdefault(key, None)
    elif isinstance(holder, list) and step.isdecimal():
        key = int(step)
        holder += [None] * (key + 1 - len(holder))
    else:
        raise TypeError(f"there is no object to hold {step}")
    if not rest:
        holder[key] = value
        return
    if holder[key] is None:
        holder[key] = [] if rest.partition(".")[0].isdecimal() else {}
    put(holder[key], rest, value)
