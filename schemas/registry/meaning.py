"""What a typed record says about our fields, where that is less plain than in JSON.

Protobuf sends no zero and no false, so a field that was not set looks the same as one of those.
And where JSON has a `type`, a schema often has a record or a `oneof` for each kind of event.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from schemas.events import Event, Feedback
from schemas.flags import says_no
from schemas.parsing import TYPE_LOOKALIKES, BadRecordError, Kind, places_of
from schemas.registry.values import CASE_SUFFIX, RECORD_NAME, Message, Symbol, Unsent
from schemas.values import as_words

# A zero makes no sense in these. It does in `reply_partition`, `value` and the viewer's attributes.
_NEVER_ZERO = ("impression_id", "campaign", "user_id", "slots", "slot", "event_id", "timestamp")
_FLAGS = ("reward", "clicked")
_TYPES = ("type", *TYPE_LOOKALIKES)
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
        self._places = {name: places_of(name, paths) for name in (*event.model_fields, *_TYPES)}
        firsts = {str(place[0]) for places in self._places.values() for place in places}
        self.needed = frozenset([*firsts, RECORD_NAME])
        """The top-level fields that any path leads into."""
        self.settle = self._settle_feedback if event is Feedback else self._drop_unset
        self._never_zero = [name for name in _NEVER_ZERO if name in self._places]
        self._types = ("type",) if "type" in paths else _TYPES
        self._kinds = kinds

    def _drop_unset(self, record: Any) -> None:
        if isinstance(record, Message):
            for name in self._never_zero:
                found = self._find(record, name)
                if found and not found.was_sent and (found.value == 0 or found.is_blank):
                    found.replace(None)

    def _settle_feedback(self, record: Any) -> None:
        """Raises BadRecordError for a record that may be a click and may as well not be."""
        if not isinstance(record, dict):
            return
        self._drop_unset(record)
        for name in _TYPES:
            if name + CASE_SUFFIX in record and isinstance(record, Message):
                record.setdefault(name, record[name + CASE_SUFFIX])
        type_ = next(filter(None, (self._find(record, name) for name in self._types)), None)
        flags = {name: found for name in _FLAGS if (found := self._find(record, name))}
        for name, flag in flags.items():
            if isinstance(flag.value, Symbol):
                flags[name] = flag.replace(flag.value.short)
        if type_ and isinstance(type_.value, Symbol):
            type_ = self._as_word(type_, has_flags=bool(flags))
        if flags:
            self._refuse_unset_flags(type_, flags)
        elif not type_:
            _refuse_other_events(record)

    def _find(self, record: Any, name: str) -> _Found | None:
        for place in self._places[name]:
            if place[0] not in record:
                continue
            holder, (*steps, key) = record, place
            for step in steps:
                holder = _child(holder, step)
            if isinstance(value := _child(holder, key), Unsent):
                return _Found(holder, key, False, value.value)
            if value is not None:
                return _Found(holder, key, True, value)
        return None

    def _kind(self, value: Any) -> Kind | None:
        [word] = as_words([value])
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

    def _refuse_unset_flags(self, type_: _Found | None, flags: dict[str, _Found]) -> None:
        """A flag that was not sent makes a miss, unless what was sent says otherwise."""
        kind = self._kind(type_.value) if type_ else "click"
        if kind == "conversion":
            flags.pop("clicked", None)
        sent = [flag.value for flag in flags.values() if flag.was_sent]
        unsent = [name for name, flag in flags.items() if not flag.was_sent and says_no(flag.value)]
        says_yes = (sent or (type_ and type_.was_sent)) and not any(map(says_no, sent))
        if unsent and says_yes and kind in ("click", "conversion"):
            raise BadRecordError(
                "invalid_field",
                f"{flags[unsent[0]].key}: is zero or was not set, which Protobuf cannot tell "
                f"apart, but the rest says {kind}. Declare it `optional`, or ignore it with "
                f'{{"{unsent[0]}": "unused"}} in ADBANDIT_FEEDBACK_FIELDS',
            )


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
