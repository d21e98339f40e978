"""Finding and validating the fields of a JSON record, at the paths where its sender has them."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import SchemaValidator, core_schema, from_json

from schemas.errors import explain
from schemas.events import Feedback, Reason
from schemas.limits import MAX_RECORD_BYTES
from schemas.reading.event_format import routes
from schemas.reading.flags import FLAGS
from schemas.values import is_blank

Fields = dict[str, Any]
"""A valid event with every field of its model. The model itself takes twice as long to make."""

# A schema registry puts a zero and a four-byte schema id before the JSON, and some editors a
# byte-order mark.
_BEFORE_JSON = re.compile(rb'(\0.{4}(?=\xef\xbb\xbf|\s*\{\s*"))?(\xef\xbb\xbf)?', re.DOTALL)
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"?', re.DOTALL)
TYPE_LOOKALIKES = ("event", "event_type")
FEEDBACK_FIELDS = (*Feedback.model_fields, *FLAGS, *TYPE_LOOKALIKES, "arms")
"""All that is read of feedback. `locations_of` says where."""


class BadRecordError(Exception):
    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason: Reason = reason
        self.detail = detail


class FieldReader:
    """Validates by a model's rules, and finds each field at the sender's path for it.

    The fields in `also` may hold anything. A flag that is absent is left out, since null differs.
    """

    def __init__(
        self,
        model: type[BaseModel],
        paths: Mapping[Any, str],
        optional: Iterable[str] = (),
        also: Iterable[str] = (),
        skips_broken_text: bool = False,
    ) -> None:
        self._skips_broken_text = skips_broken_text
        self._paths = paths
        self._types: dict[str, Any] = {
            name: field.rebuild_annotation() for name, field in model.model_fields.items()
        } | dict.fromkeys(also, Any)
        required = {n for n, field in model.model_fields.items() if field.is_required()}
        self._required = required - set(optional)
        self._validator = self._build(allows_blanks=False)

    @cached_property
    def _with_blanks(self) -> SchemaValidator:
        """It calls into Python for each field, so it is left for a second try."""
        return self._build(allows_blanks=True)

    def _build(self, allows_blanks: bool) -> SchemaValidator:
        fields = {}
        for name, annotation in self._types.items():
            schema: Any = TypeAdapter(annotation).core_schema
            if name not in self._required and name not in FLAGS:
                schema = core_schema.nullable_schema(schema)
                if allows_blanks:
                    schema = core_schema.no_info_before_validator_function(_unless_blank, schema)
                schema = core_schema.with_default_schema(schema, default=None)
            if locations := locations_of(name, self._paths):
                fields[name] = core_schema.typed_dict_field(
                    schema, required=name in self._required, validation_alias=locations
                )
        # Ids never repeat, so pydantic's cache of strings would only churn.
        config = core_schema.CoreConfig(cache_strings="keys")
        return SchemaValidator(core_schema.typed_dict_schema(fields), config)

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
        except ValidationError:
            return self._read_leniently(value)
        return event

    def _read_leniently(self, value: bytes) -> Fields:
        try:
            return dict(self._with_blanks.validate_json(value))
        except ValidationError as error:
            if self._skips_broken_text and error.errors()[0]["type"] == "json_invalid":
                with suppress(ValidationError):
                    return dict(self._with_blanks.validate_json(_STRING.sub(_unless_broken, value)))
            raise _diagnose(error, value) from None


def _unless_blank(value: object) -> object:
    return None if is_blank(value) else value


def _unless_broken(string: re.Match[bytes]) -> bytes:
    """Text that was cut inside a character becomes an empty object.

    As a segment or an attribute that is unknown, and any field that needs text refuses it.
    """
    try:
        from_json(string[0])
    except ValueError:
        return b"{}"
    return string[0]


def locations_of(name: str, paths: Mapping[Any, str]) -> list[list[str | int]]:
    """Where a field is looked for, in order."""
    if name in paths:
        return list(routes(paths[name]))
    if name not in (*FLAGS, *TYPE_LOOKALIKES):
        return [[name]]
    # The flags that cannot be mapped are other names for the reward, and so go where it goes.
    if name in FLAGS and name != "clicked" and "reward" in paths:
        return []
    # A field that can mean "no click" is also looked for as other languages would write it.
    keys = {key: None for each in FLAGS.get(name, [name]) for key in _spellings(each)}
    # A name such as `click` may be that of an envelope, or of another field.
    taken = {path.partition(".")[0] for path in paths.values() if name in FLAGS}
    return [[key] for key in keys if key not in taken or key in Feedback.model_fields]


def _spellings(name: str) -> list[str]:
    pascal = name.title().replace("_", "")
    return [name, name[0] + pascal[1:], pascal, name.upper(), name.title(), pascal.lower()]


def json_start(value: bytes) -> int:
    match = _BEFORE_JSON.match(value)
    return match.end() if match else 0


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
