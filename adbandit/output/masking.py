"""A dead letter's value as it may be shown, with nothing in it that could identify a viewer."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json

from schemas.events import Impression
from schemas.reading.event_format import EventFormat
from schemas.reading.fields import FEEDBACK_FIELDS, json_start, locations_of

HIDDEN = "(hidden)"

_PERSONAL = ("user_id", "context")
_FIELDS = {*Impression.model_fields, *FEEDBACK_FIELDS}
_WORD = re.compile(r"""[^\s{}\[\]"',:=&]+""")
_NAME = re.compile(r"[^\d@]*")

_Location = tuple[str | int, ...]


class Mask:
    """It keeps the keys, which show a misspelt field, and the values of our impersonal fields.

    Any other field may be a user's id under another name.
    """

    def __init__(self, format_: EventFormat, is_feedback: bool) -> None:
        paths: Mapping[Any, str] = (
            format_.feedback_fields if is_feedback else format_.impression_fields
        )
        shown = {tuple(location) for name in _FIELDS for location in locations_of(name, paths)}
        # Feedback has no user, but a sender may well put one where its impressions have it.
        personal = (locations_of(name, format_.impression_fields) for name in _PERSONAL)
        self._shown = shown - {tuple(location) for locations in personal for location in locations}
        self._shown -= {(name,) for name in _PERSONAL}
        self._keys = _FIELDS | {str(step) for location in shown for step in location}

    def __call__(self, value: bytes) -> str:
        value = value[json_start(value) :]
        try:
            return json.dumps(self._masked(from_json(value), ()), ensure_ascii=False)
        except ValueError:
            # Its punctuation and our keys are enough to show what is wrong with it.
            text = value.decode(errors="replace")
            return _WORD.sub(lambda word: word[0] if word[0] in self._keys else "…", text)

    def _masked(self, value: Any, location: _Location) -> Any:
        if isinstance(value, dict):
            # A key with a digit or an @ in it may itself be an id.
            return {
                key if key in self._keys or _NAME.fullmatch(key) else HIDDEN: self._masked(
                    each, (*location, key)
                )
                for key, each in value.items()
            }
        if isinstance(value, list):
            is_ours = location in self._shown
            return [
                self._masked(v, location if is_ours else (*location, n))
                for n, v in enumerate(value)
            ]
        return value if value is None or location in self._shown else HIDDEN
