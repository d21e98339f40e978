"""From a request's body to records. The worker's own parser checks each, before it is sent."""

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from adbandit.gateway.answers import RefusedError
from schemas.reading import paths
from schemas.reading.event_format import EventFormat
from schemas.reading.fields import BadRecordError
from schemas.reading.parser import ParsedFeedback, Parser

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class ReadBody(NamedTuple):
    campaign: str
    impression_id: str
    record: bytes


class Bodies:
    def __init__(self, format_: EventFormat) -> None:
        self._format = format_
        # Given the settings whole, the parser might turn to a schema registry.
        self._parser = Parser(EventFormat.model_validate(dict(format_)))
        self._id_path = format_.impression_fields.get("impression_id", "impression_id")
        self._reply_path = format_.impression_fields.get("reply_partition", "reply_partition")

    def impression(self, body: bytes, reply_partition: int) -> ReadBody:
        event = _read(body)
        if not isinstance(event, dict):
            raise RefusedError("invalid_json", "the body must be a JSON object")
        if paths.get(event, self._id_path) is None:
            _put(event, self._id_path, str(uuid.uuid4()))
        _put(event, self._reply_path, reply_partition)
        record = _write(event)
        try:
            fields = self._parser.impression(record)
        except BadRecordError as bad:
            raise _refusal(bad) from None
        return ReadBody(fields["campaign"], fields["impression_id"], record)

    def feedback(self, body: bytes) -> Iterator[tuple[str, ParsedFeedback, bytes]]:
        """Each event and its record, after a prefix for errors, which numbers it in a list."""
        given, now = _read(body), int(time.time() * 1000)
        is_list = isinstance(given, list)
        for index, record in enumerate(map(_write, given if is_list else [given])):
            prefix = f"event {index + 1}: " if is_list else ""
            try:
                parsed = self._parser.feedback(record, now)
            except BadRecordError as bad:
                raise _refusal(bad, prefix) from None
            yield prefix, parsed, record

    def not_shown(self, impression: ReadBody) -> bytes:
        fields = {"impression_id": impression.impression_id, "campaign": impression.campaign}
        word = self._format.not_shown_types[0]
        return _write(paths.new_event(self._format.feedback_fields, **fields, type=word))


# Text that was cut inside a character stays broken through `_read` and `_write`. The parser then
# treats it as it would on the topic: an attribute is unknown, and an id is refused.
def _read(body: bytes) -> Any:
    try:
        return json.loads(body.decode("utf-8-sig", "surrogateescape"))
    except (ValueError, RecursionError) as error:
        raise RefusedError("invalid_json", f"the body is not JSON: {error}") from None


def _write(event: Any) -> bytes:
    with suppress(RecursionError):
        return _encode(event).encode(errors="backslashreplace")
    raise RefusedError("invalid_json", "the body is nested too deeply")


def _put(event: dict[str, Any], path: str, value: object) -> None:
    try:
        paths.put(event, path, value)
    except TypeError as error:
        raise RefusedError("invalid_field", f"{path}: {error}") from None


def _refusal(bad: BadRecordError, prefix: str = "") -> RefusedError:
    if bad.reason == "invalid_field" or bad.reason == "too_large":
        return RefusedError(bad.reason, prefix + bad.detail)
    if "hex escape" in bad.detail:
        # The parser speaks of the escapes that `_write` made, which the caller never wrote.
        return RefusedError(
            "not_utf8", f"{prefix}some text is not UTF-8, or ends in half a character"
        )
    return RefusedError("invalid_json", prefix + bad.detail)
