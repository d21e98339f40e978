"""Events as Python programs hold them, written as JSON so that each is read as on a topic."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel
from pydantic_core import to_json

from schemas.reading.fields import BadRecordError

Event = Mapping[str, Any]
Parsed = TypeVar("Parsed")


def read_each(read: Callable[..., Parsed], what: str, *columns: Sequence[Any]) -> list[Parsed]:
    """An error says which of the events it is about."""
    results: list[Parsed] = []
    try:
        results.extend(map(read, *columns))
    except (BadRecordError, ValueError) as error:
        raise ValueError(f"{what}[{len(results)}]: {error}") from None
    return results


def listed(events: Iterable[Event], what: str) -> list[Event]:
    # A named tuple or a row of a frame would pass for a list of its values.
    found = list(events) if isinstance(events, Iterable) else None
    is_row = hasattr(events, "_fields") or hasattr(events, "items")
    if (
        found is None
        or isinstance(events, str | bytes)
        or (is_row and not all(map(_is_event, found)))
    ):
        raise ValueError(
            f'{what}: must be a list of dicts, or one dict, such as {{"impression_id": "i-1"}}'
        )
    return found


def _is_event(row: Any) -> bool:
    return _members(row, frozenset()) is not None


class EventWriter:
    """It looks only at the `fields` of an event, and at the `attributes` in its context."""

    def __init__(self, fields: Collection[str], attributes: Collection[str] = ()) -> None:
        self._fields, self._attributes = frozenset(fields), frozenset(attributes)

    def __call__(self, event: Any) -> bytes:
        # Most events have nothing to leave out, and copying one takes longer than writing it.
        fields = event if self._is_plain(event) else self._known(event)
        try:
            return to_json(fields, fallback=_as_builtin)
        except (ValueError, TypeError):
            return to_json(_writable(fields), fallback=_as_builtin)

    def _is_plain(self, event: Any) -> bool:
        if type(event) is not dict or not self._fields.issuperset(event):
            return False
        context = event.get("context")
        return context is None or (type(context) is dict and self._attributes.issuperset(context))

    def _known(self, event: Any) -> dict[str, Any]:
        if (fields := _members(event, self._fields)) is None:
            raise ValueError("must be a dict or another object with named fields")
        if "context" in fields:
            fields["context"] = _members(fields["context"], self._attributes)
        return fields


def _members(row: Any, names: frozenset[str]) -> dict[str, Any] | None:
    """Those with these names, of a dict, a named tuple, a pandas Series or the like."""
    if isinstance(row, tuple) and hasattr(row, "_fields"):
        row = dict(zip(row._fields, row, strict=True))
    elif is_dataclass(row) or isinstance(row, BaseModel):
        row = {name: getattr(row, name) for name in names if hasattr(row, name)}
    if hasattr(row, "items"):
        return {str(key): value for key, value in row.items() if str(key) in names}
    return None


def _writable(fields: dict[str, Any]) -> dict[str, Any]:
    """With null for what pandas marks as missing, and without attributes that JSON cannot hold."""
    context = fields.get("context") or {}
    fields = fields | {"context": {name: v for name, v in context.items() if _is_writable(v)}}
    for name, value in fields.items():
        # They go by name, since adbandit does not depend on pandas.
        if type(value).__name__ in ("NAType", "NaTType"):
            fields[name] = None
        elif not _is_writable(value):
            raise ValueError(f"{name}: a {type(value).__name__} cannot be part of an event")
    return fields


def _is_writable(value: object) -> bool:
    try:
        to_json(value, fallback=_as_builtin)
    except (ValueError, TypeError):
        return False
    return True


def _as_builtin(value: Any) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, np.generic) or hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    raise ValueError
