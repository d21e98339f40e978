"""What a typed record says about our fields, where that is less plain than in JSON.

Protobuf sends no zero and no false, so a field that was not set looks the same as one of those.
And where JSON has a `type`, a schema often has a record or a `oneof` for each kind of event.
Bytes become hexadecimal, which can pass for a number, and an encrypted value can pass for any text.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, get_args

from schemas.events import Event, Feedback
from schemas.reading.fields import FEEDBACK_FIELDS, TYPE_LOOKALIKES, BadRecordError, locations_of
from schemas.reading.flags import FLAGS, is_miss, says_no
from schemas.reading.parser import Kind
from schemas.registry.values import (
    CASE_SUFFIX,
    RECORD_NAME,
    Amount,
    Encrypted,
    Message,
    Symbol,
    Unsent,
)
from schemas.values import as_number, as_word

_FLAGS = tuple(name for name in FLAGS if is_miss({name: 0}, False) or is_miss({name: 0}, True))
"""Those whose zero says that there was no click, or no order."""
_TYPES = ("type", *TYPE_LOOKALIKES)
# A zero makes sense only in these.
_MAY_BE_ZERO = ("reply_partition", "value", "segment", "context", *_FLAGS, *_TYPES)
# Of these it matters only which values are equal.
_ONLY_COMPARED = ("user_id", "segment", "event_id")
# A click can do without these, so the rules for JSON decide whether an unusable one matters.
_NOT_ALWAYS_NEEDED = {"value", "event_id", "timestamp", *TYPE_LOOKALIKES, *FLAGS} - {*_FLAGS}
_PLAIN = {str, int, float, bool, type(None)}
_NO_CLICK = re.compile(
    r".*(view|impression|conversion|purchase|order|shown|miss)_?(event)?", re.IGNORECASE
)


class _Found(NamedTuple):
    holder: Any
    key: str | int
    was_sent: bool
    value: Any

    @property
    def is_blank(self) -> bool:
        return isinstance(self.value, Symbol) and self.value.is_blank

    def replace(self, value: Any) -> "_Found":
        self.holder[self.key] = value
        return self._replace(value=value)


class Meaning:
    """For one topic's mapping. `settle` changes a record to what its JSON would have been."""

    def __init__(
        self, event: type[Event], paths: Mapping[Any, str], kinds: Mapping[str, Kind]
    ) -> None:
        self._is_feedback = event is Feedback
        names = FEEDBACK_FIELDS if self._is_feedback else event.model_fields
        self._locations = {name: locations_of(name, paths) for name in names}
        self._names_below: dict[str | int, list[str]] = {}
        for name, locations in self._locations.items():
            for first in {location[0] for location in locations}:
                self._names_below.setdefault(first, []).append(name)
        self.needed = frozenset([*map(str, self._names_below), RECORD_NAME])
        """The top-level fields that any path leads into."""
        self._numbers = {n for n, f in event.model_fields.items() if not _has_text(f.annotation)}
        self._numbers.update(FLAGS)
        self._types = ("type",) if "type" in paths else _TYPES
        self._kinds = kinds

    def settle(self, record: Any) -> dict[str, str]:
        """Returns, by field, why it was made invalid. Raises BadRecordError."""
        if not isinstance(record, dict):
            return {}
        typed = [
            (name, found)
            for key, value in record.items()
            if type(value) not in _PLAIN
            for name in self._names_below.get(key, ())
            for found in self._find_all(record, name)
        ]
        faults = {}
        for name, found in typed:
            if not found.was_sent:
                if name not in _MAY_BE_ZERO and (found.value == 0 or found.is_blank):
                    found.replace(None)
            elif name == "context":
                _keep_bytes_from_bins(found.value)
            elif name == "value" and isinstance(found.value, Amount):
                if not self._find(record, "currency"):
                    # The last location of a field is its whole path as one key.
                    [key] = self._locations["currency"][-1]
                    record[key] = found.value.currency
            elif fault := self._fault(name, found):
                if name not in _NOT_ALWAYS_NEEDED:
                    raise BadRecordError("invalid_field", fault)
                # No field takes an empty object.
                found.replace({})
                faults[name] = fault
        if self._is_feedback:
            self._settle_feedback(record)
        return faults

    def _fault(self, name: str, found: _Found) -> str | None:
        for value in found.value if isinstance(found.value, list) else [found.value]:
            if isinstance(value, Encrypted) and not (value.value and name in _ONLY_COMPARED):
                return (
                    f"{found.key}: is encrypted by a rule of its schema, and adbandit has no keys. "
                    f"Map {name} to a field that is not"
                )
            if isinstance(value, bytes) and name in self._numbers:
                return (
                    f"{found.key}: is bytes, and its schema does not say what number they stand "
                    "for. Give it a numeric or a decimal type"
                )
        return None

    def _settle_feedback(self, record: Any) -> None:
        """Raises BadRecordError for a record that may be a click and may as well not be."""
        for name in _TYPES:
            if name + CASE_SUFFIX in record and isinstance(record, Message):
                record.setdefault(name, record[name + CASE_SUFFIX])
        type_ = next(filter(None, (self._find(record, name) for name in self._types)), None)
        flags = [
            (name, flag.replace(flag.value.short) if isinstance(flag.value, Symbol) else flag)
            for name in _FLAGS
            for flag in self._find_all(record, name)
        ]
        if type_ and isinstance(type_.value, Symbol):
            type_ = self._as_word(type_, has_flags=bool(flags))
        if flags:
            self._refuse_unset_flags(type_, flags)
        elif not type_:
            _refuse_other_events(record)

    def _find(self, record: Any, name: str) -> _Found | None:
        return next(self._find_all(record, name), None)

    def _find_all(self, record: Any, name: str) -> Iterator[_Found]:
        for location in self._locations[name]:
            if location[0] not in record:
                continue
            holder, (*steps, key) = record, location
            for step in steps:
                holder = _child(holder, step)
            if isinstance(value := _child(holder, key), Unsent):
                yield _Found(holder, key, False, value.value)
            elif value is not None:
                yield _Found(holder, key, True, value)

    def _kind(self, value: Any) -> Kind | None:
        word = as_word(value)
        return self._kinds.get((word or "").strip().casefold())

    def _as_word(self, type_: _Found, has_flags: bool) -> _Found | None:
        symbol: Symbol = type_.value
        for word in (symbol.value, symbol.short):
            if self._kind(word):
                return type_.replace(word)
        if type_.was_sent or not symbol.is_blank:
            return type_.replace(symbol.value)
        if not has_flags:
            raise BadRecordError(
                "invalid_field",
                f"{type_.key}: is {symbol.value}, so this may not be a click. Set it, or list that "
                "word in ADBANDIT_CLICK_TYPES",
            )
        type_.replace(None)
        return None

    def _refuse_unset_flags(self, type_: _Found | None, flags: list[tuple[str, _Found]]) -> None:
        """A flag that was not sent makes a miss, unless what was sent says otherwise."""
        kind = self._kind(type_.value) if type_ else "click"
        flags = [(name, flag) for name, flag in flags if is_miss({name: 0}, kind == "conversion")]
        sent = [flag.value for _, flag in flags if flag.was_sent]
        unsent = [(name, flag) for name, flag in flags if not flag.was_sent and says_no(flag.value)]
        says_yes = (sent or (type_ and type_.was_sent)) and not any(map(says_no, sent))
        if unsent and says_yes and kind in ("click", "conversion"):
            name, flag = unsent[0]
            # The other names of the reward go where it is mapped.
            name = name if name in Feedback.model_fields else "reward"
            raise BadRecordError(
                "invalid_field",
                f"{flag.key}: is zero or was not set, which Protobuf cannot tell "
                f"apart, but the rest says {kind}. Declare it `optional`, or ignore it with "
                f'{{"{name}": "unused"}} in ADBANDIT_FEEDBACK_FIELDS',
            )


def _has_text(annotation: Any) -> bool:
    return annotation is str or any(map(_has_text, get_args(annotation)))


def _keep_bytes_from_bins(context: Any) -> None:
    """Bytes can be a category's label, but no attribute with bins may take them for a number."""
    if isinstance(context, dict) and bytes in map(type, context.values()):
        for name, value in context.items():
            if isinstance(value, bytes) and as_number(value.hex()) is not None:
                context[name] = f"0x{value.hex()}"


def _child(holder: Any, step: str | int) -> Any:
    if isinstance(holder, list):
        return holder[step] if isinstance(step, int) and step < len(holder) else None
    return holder.get(step) if isinstance(holder, dict) else None


def _refuse_other_events(record: dict[str, Any]) -> None:
    """Feedback that says nothing of its kind is a click, but not if it is called a View."""
    cases = [key for key in record if key.endswith(CASE_SUFFIX)] * isinstance(record, Message)
    for key in (RECORD_NAME, *cases):
        if isinstance(name := record.get(key), str) and _NO_CLICK.fullmatch(name):
            raise BadRecordError(
                "invalid_field",
                f"type: is missing, and {key} is {name[:40]!r}, so this may not be a click. Map "
                f'type with {{"type": "{key}"}} in ADBANDIT_FEEDBACK_FIELDS',
            )
