"""Decoding Avro, with fastavro."""

import json
import os
from collections.abc import Callable, Iterable
from functools import cache
from io import BytesIO
from typing import Any
from uuid import UUID

from schemas.limits import MAX_RECORD_BYTES
from schemas.registry.values import RECORD_NAME, Decode, as_written, decimal_text

# Nulls take no bytes, so a tiny record can claim a list of millions. fastavro reads this on import.
os.environ.setdefault("FASTAVRO_MAX_ZERO_BYTE_ITEMS", str(MAX_RECORD_BYTES))

from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS

# For fewer fields, skipping costs more than it saves.
_FEWEST_TO_SKIP = 5

_Conversion = Callable[[Any, Any], Any]
"""From a plain value and its type to the value that is wanted."""


def _time_or_none(logical_type: str, divisor: int = 1) -> _Conversion:
    """Senders write the largest number for "never", which no calendar holds."""
    read: Any = LOGICAL_READERS[logical_type]

    def convert(number: int, type_: Any) -> Any:
        try:
            return read(number // divisor, type_, None)
        except (OverflowError, ValueError):
            return None

    return convert


def _decimal(unscaled: bytes, type_: Any) -> str:
    return decimal_text(unscaled, type_.get("scale", 0))


# By type and logical type. Any other logical type is read as its plain type: a timestamp stays an
# epoch number, and a UUID in a string stays as it was spelled.
_CONVERSIONS: dict[tuple[str, str | None], _Conversion] = {
    ("float", None): lambda number, _: as_written(number),
    ("bytes", "decimal"): _decimal,
    ("fixed", "decimal"): _decimal,
    ("fixed", "uuid"): lambda value, _: UUID(bytes=value),
    ("int", "date"): _time_or_none("int-date"),
    ("int", "time-millis"): _time_or_none("int-time-millis"),
    ("long", "time-micros"): _time_or_none("long-time-micros"),
    ("long", "local-timestamp-millis"): _time_or_none("long-local-timestamp-millis"),
    ("long", "local-timestamp-micros"): _time_or_none("long-local-timestamp-micros"),
    ("long", "local-timestamp-nanos"): _time_or_none("long-local-timestamp-micros", 1000),
    ("null", "record-name"): lambda _, type_: type_["record"],
}


def _register_conversions() -> None:
    """As logical types with names of our own, so that fastavro applies them while it reads."""
    readers: Any = LOGICAL_READERS
    for (plain, logical), convert in _CONVERSIONS.items():
        readers[f"{plain}-adbandit-{logical}"] = lambda v, type_, _, f=convert: f(v, type_)


_register_conversions()


def decoder(text: str, imports: Iterable[str]) -> Decode:
    named: dict[str, Any] = {}
    for each in imports:
        parse_schema(_prepared(json.loads(each)), named)
    written = _prepared(json.loads(text))
    # Only a parsed record remembers the types that it refers to, so a union is put inside one.
    if is_wrapped := not (isinstance(written, dict) and "fields" in written):
        written = {"type": "record", "name": "_Payload", "fields": [{"name": "_", "type": written}]}
    schema: Any = parse_schema(written, named)

    @cache
    def reader_schema(needed: frozenset[str]) -> Any:
        """With it, fastavro skips the other fields, in little over half the time."""
        names = [field["name"] for field in schema["fields"]]
        if is_wrapped or len(set(names) - needed) < _FEWEST_TO_SKIP:
            return None
        # A field with no type is read as it was written, with no slow matching of types.
        return schema | {"fields": [{"name": n, "type": None} for n in names if n in needed]}

    def decode(payload: bytes, needed: frozenset[str]) -> Any:
        stream = BytesIO(payload)
        try:
            record: Any = schemaless_reader(stream, schema, reader_schema(needed))
        except EOFError:
            raise ValueError("it ends too soon") from None
        except IndexError:
            raise ValueError("it chooses what a union or an enum does not have") from None
        # Avro has no tags, so this is often the only sign that another schema wrote the bytes.
        if left := stream.read():
            raise ValueError(f"{len(left)} bytes are left over")
        return record["_"] if is_wrapped else record

    return decode


def _prepared(type_: Any) -> Any:
    """The same layout of bytes, with our conversions and with a field for each record's name."""
    if isinstance(type_, list):
        return list(map(_prepared, type_))
    if isinstance(type_, str):
        return _prepared({"type": type_}) if (type_, None) in _CONVERSIONS else type_
    # Reading needs no defaults, and fastavro refuses some that registries accept.
    prepared = {key: value for key, value in type_.items() if key not in ("default", "logicalType")}
    plain, logical = type_["type"], type_.get("logicalType")
    if not isinstance(plain, str):
        return _prepared(plain)
    if (plain, logical) in _CONVERSIONS:
        prepared["logicalType"] = f"adbandit-{logical}"
    for key in {"items", "values"} & type_.keys():
        prepared[key] = _prepared(type_[key])
    if "fields" in type_:
        name = type_["name"].rpartition(".")[2]
        name_type = {"type": "null", "logicalType": "record-name", "record": name}
        fields = [*type_["fields"], {"name": RECORD_NAME, "type": name_type}]
        prepared["fields"] = [{"name": f["name"], "type": _prepared(f["type"])} for f in fields]
    return prepared
