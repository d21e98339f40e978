"""From a record's value to an event, or to the reason why it is not one."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import SchemaValidator, core_schema, from_json

from schemas.errors import explain
from schemas.event_format import EventFormat, folded, routes
from schemas.events import Feedback, Impression, Reason
from schemas.limits import MAX_RECORD_BYTES
from schemas.values import Word, read_time, says_no

Fields = dict[str, Any]
"""A valid event with every field of its model. The model itself takes twice as long to make."""

Kind = Literal["click", "conversion", "not_shown", "skipped"]

# A schema registry puts a zero and a four-byte schema id before the JSON, and some editors a
# byte-order mark.
_BEFORE_JSON = re.compile(rb'(\0.{4}(?=\xef\xbb\xbf|\s*\{\s*"))?(\xef\xbb\xbf)?', re.DOTALL)
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"?', re.DOTALL)
_LONGEST_WORD_QUOTED = 40
TYPE_LOOKALIKES = ("event", "event_type")


class BadRecordError(Exception):
    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason: Reason = reason
        self.detail = detail


class ParsedFeedback(NamedTuple):
    """Times are epoch milliseconds. Skipped feedback needs neither a campaign nor an id."""

    campaign: str
    impression_id: str
    kind: Kind
    happened: int = 0
    first_appended: int = 0
    time_replaced: bool = False
    slot: int = 0
    """Zero if it names none."""
    event_id: str = ""
    value: int = 0
    fault: str = ""
    """Why a conversion is skipped. It is a bad record only to a campaign that counts them."""


class _KindFields(BaseModel):
    """As much as is needed to skip a view or a miss, whatever else it has or lacks."""

    type: Word | None = None
    reward: Any = None
    clicked: Any = None
    campaign: Any = None


class _Reader:
    """Validates by a model's rules, and finds each field at the sender's path for it."""

    def __init__(
        self,
        model: type[BaseModel],
        paths: Mapping[Any, str],
        optional: Iterable[str] = (),
        also: Iterable[str] = (),
        skips_broken_text: bool = False,
    ) -> None:
        self._skips_broken_text = skips_broken_text
        types: dict[str, Any] = {
            name: field.rebuild_annotation() for name, field in model.model_fields.items()
        }
        required = {n for n, field in model.model_fields.items() if field.is_required()}
        required -= set(optional)
        fields = {}
        for name, annotation in (types | dict.fromkeys(also, Any)).items():
            if name in required:
                schema: Any = TypeAdapter(annotation).core_schema
            else:
                schema = core_schema.nullable_schema(TypeAdapter(annotation).core_schema)
                schema = core_schema.with_default_schema(schema, default=None)
            fields[name] = core_schema.typed_dict_field(
                schema, required=name in required, validation_alias=places_of(name, paths)
            )
        # Ids never repeat, so pydantic's cache of strings would only churn.
        config = core_schema.CoreConfig(cache_strings="keys")
        self._validator = SchemaValidator(core_schema.typed_dict_schema(fields), config)

    def read(self, value: bytes | None) -> Fields:
        if value is None:
            raise BadRecordError("tombstone", "the record has no value")
        if len(value) > MAX_RECORD_BYTES:
            detail = f"{len(value)} bytes; the limit is {MAX_RECORD_BYTES}"
            raise BadRecordError("too_large", detail)
        if value[:1] != b"{":
            value = value[json_start(value) :]
        try:
            event: Fields = self._validator.validate_json(value)
        except ValidationError as error:
            if self._skips_broken_text and error.errors()[0]["type"] == "json_invalid":
                with suppress(ValidationError):
                    return dict(self._validator.validate_json(_STRING.sub(_unless_broken, value)))
            raise _diagnose(error, value) from None
        return event


def _unless_broken(string: re.Match[bytes]) -> bytes:
    """Text that was cut inside a character becomes an empty object.

    As a segment or an attribute that is unknown, and any field that needs text refuses it.
    """
    try:
        from_json(string[0])
    except ValueError:
        return b"{}"
    return string[0]


def places_of(name: str, paths: Mapping[Any, str]) -> list[list[str | int]]:
    """Where a field is looked for, in order."""
    if name in paths:
        return list(routes(paths[name]))
    # A field that can mean "no click" is also looked for as other languages would write it.
    if name not in ("reward", "clicked", *TYPE_LOOKALIKES):
        return [[name]]
    pascal = name.title().replace("_", "")
    return [[key] for key in dict.fromkeys([name, name[0] + pascal[1:], pascal, name.upper()])]


class Parser:
    def __init__(self, format_: EventFormat) -> None:
        paths = format_.feedback_fields
        self._default_campaign = format_.default_campaign
        self._type_path = paths.get("type")
        self._entered = {path.partition(".")[0].casefold() for path in paths.values()}

        optional = ["campaign"] if self._default_campaign else []
        self._impression = _Reader(
            Impression, format_.impression_fields, optional, skips_broken_text=True
        ).read
        self.impression = self._with_default_campaign if optional else self._impression
        # A click may have an `event_id` or a `value` of any kind, which mean nothing to it.
        unchecked = *TYPE_LOOKALIKES, "event_id", "value"
        self._feedback = _Reader(Feedback, paths, optional, unchecked).read
        self._conversion = _Reader(Feedback, paths, optional).read
        self._kind_fields = _Reader(_KindFields, paths).read

        click_words = folded(format_.click_types)
        if self._type_path and click_words == ["click"]:
            # The path may lead to a flag, such as `is_click`.
            click_words += ["true", "1"]
        self.kinds: dict[str, Kind] = dict.fromkeys(folded(format_.conversion_types), "conversion")
        self.kinds |= dict.fromkeys(click_words, "click")
        self.kinds |= dict.fromkeys(folded(format_.not_shown_types), "not_shown")

    def _with_default_campaign(self, value: bytes | None) -> Fields:
        event = self._impression(value)
        event["campaign"] = event["campaign"] or self._default_campaign
        return event

    def feedback(self, value: bytes | None, appended: int) -> ParsedFeedback:
        try:
            event = self._feedback(value)
            if (kind := self._stated_kind(event)) == "conversion":
                event = self._conversion(value)
        except BadRecordError as bad:
            return self._skipped_despite(bad, value)
        campaign = str(event["campaign"] or self._default_campaign)
        kind = kind or self._unstated_kind(event)
        if kind == "skipped":
            return ParsedFeedback(campaign, "", kind)

        happened = arrival = first_appended(event["adbandit_first_appended_ms"], appended)
        replaced = False
        if event["timestamp"] is not None:
            stated = read_time(event["timestamp"])
            if stated is None or stated > arrival:
                replaced = kind == "click"
            else:
                happened = stated
        order = (event["event_id"] or "", event["value"] or 0) if kind == "conversion" else ("", 0)
        facts = happened, arrival, replaced, event["slot"] or 0, *order
        return ParsedFeedback(campaign, event["impression_id"], kind, *facts)

    def _skipped_despite(self, bad: BadRecordError, value: bytes | None) -> ParsedFeedback:
        """Raises the error, unless the record is one that a campaign may have no use for."""
        try:
            event = self._kind_fields(value)
        except BadRecordError:
            raise bad from None
        if (kind := self._stated_kind(event)) not in ("skipped", "conversion"):
            raise bad
        campaign = str(event["campaign"] or self._default_campaign or "")
        return ParsedFeedback(campaign, "", "skipped", fault=bad.detail * (kind == "conversion"))

    def _stated_kind(self, event: Fields) -> Kind | None:
        word = event["type"] and event["type"].strip().casefold()
        kind = self.kinds.get(word, "skipped") if word else None
        # An order may well come from a viewer who did not click.
        is_miss = says_no(event["reward"]) or (kind != "conversion" and says_no(event["clicked"]))
        return "skipped" if is_miss and kind != "not_shown" else kind

    def _unstated_kind(self, event: Fields) -> Kind:
        """Feedback with no type is a click, unless something says that it may not be one."""
        if self._type_path:
            raise BadRecordError(
                "invalid_field",
                f"{self._type_path}: is missing, so this may not be a click. Send it, "
                'or correct "type" in ADBANDIT_FEEDBACK_FIELDS',
            )
        for name in TYPE_LOOKALIKES:
            # An object that a mapped path leads into is an envelope, and names no kind of event.
            is_envelope = name in self._entered and isinstance(event[name], dict | list)
            word = "" if event[name] is None or is_envelope else str(event[name]).strip()
            if word and self.kinds.get(word.casefold()) != "click":
                raise BadRecordError(
                    "invalid_field",
                    f"type: is missing, and {name} is {word[:_LONGEST_WORD_QUOTED]!r}, which is no "
                    f'click word. Send a type, or map type to {name} with {{"type": "{name}"}} in '
                    "ADBANDIT_FEEDBACK_FIELDS, and list your click words in ADBANDIT_CLICK_TYPES",
                )
        return "click"


def first_appended(claimed: int | None, appended: int) -> int:
    """When a record first reached Kafka. A retried dead letter says so itself."""
    return claimed if claimed and claimed < appended else appended


def with_first_appended(value: bytes, ms: int) -> bytes:
    """The JSON object with one more field in front. The same field further on overrides it."""
    start, field = json_start(value), b'{"adbandit_first_appended_ms":%d,' % ms
    return value[:start] + value[start:].replace(b"{", field, 1)


def json_start(value: bytes) -> int:
    match = _BEFORE_JSON.match(value)
    return match.end() if match else 0


def absent_fields(paths: Mapping[Any, str], values: Iterable[bytes | None]) -> list[str]:
    """The mapped fields for which none of the values has anything at the path."""

    class Nothing(BaseModel):
        pass

    reader, absent = _Reader(Nothing, paths, also=paths), list(paths)
    for value in values:
        try:
            event = reader.read(value)
        except BadRecordError:
            continue
        absent = [name for name in absent if event[name] is None]
    return absent


def _diagnose(error: ValidationError, value: bytes) -> BadRecordError:
    problem = error.errors(include_url=False, include_input=False)[0]
    if problem["loc"]:
        return BadRecordError("invalid_field", explain(error))
    if problem["type"] != "json_invalid":
        return BadRecordError("invalid_json", "the value must be a JSON object")
    # A schema registry's records start with a zero, and both formats put small numbers in bytes.
    is_binary = any(byte < 32 and byte not in b"\t\r" for byte in value.rstrip()[:8])
    if is_binary and not value.lstrip().startswith((b"{", b"[", b"\xff\xfe", b"\xfe\xff")):
        detail = (
            "this looks like Avro or Protobuf: send JSON, or for a topic in a schema registry's "
            "format set ADBANDIT_SCHEMA_REGISTRY_URL"
        )
        return BadRecordError("unsupported_format", detail)
    try:
        value.decode()
    except UnicodeDecodeError as undecodable:
        return BadRecordError("not_utf8", f"byte {undecodable.start} is not UTF-8")
    return BadRecordError("invalid_json", problem["msg"].removeprefix("Invalid JSON: "))
