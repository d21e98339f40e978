"""Decoding Avro, with fastavro."""

import json
import os
from collections.abc import Callable, Iterable
from functools import cache
from io import BytesIO
from typing import Any
from uuid import UUID

from schemas.limits import MAX_RECORD_BYTES
from schemas.registry.encryption import Encryption
from schemas.registry.values import RECORD_NAME, Decode, Encrypted, as_written, decimal_text

# Nulls take no bytes, so a tiny record can claim a list of millions. fastavro reads this on import.
os.environ.setdefault("FASTAVRO_MAX_ZERO_BYTE_ITEMS", str(MAX_RECORD_BYTES))

from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS

# For fewer fields, skipping costs more than it saves.
_FEWEST_TO_SKIP = 5
_LOGICAL_KEYS = ("logicalType", "scale")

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


def _decimal(unscaled: bytes | int, type_: Any) -> str:
    return decimal_text(unscaled, int(type_.get("scale", 0)))


def _big_decimal(both: bytes, _: Any) -> str:
    """Each value has its own scale, after its digits."""
    stream = BytesIO(both)
    unscaled: Any = schemaless_reader(stream, "bytes", None)
    scale: Any = schemaless_reader(stream, "int", None)
    if stream.read():
        raise ValueError("a big-decimal has bytes left over")
    return decimal_text(unscaled, scale)


def _encrypted(ciphertext: str | bytes, type_: Any) -> Encrypted:
    return Encrypted(ciphertext, type_["cipher"])


# By type and logical type. Any other logical type is read as its plain type: a timestamp stays an
# epoch number, and a UUID in a string stays as it was spelled.
_CONVERSIONS: dict[tuple[str, str | None], _Conversion] = {
    ("float", None): lambda number, _: as_written(number),
    ("bytes", "decimal"): _decimal,
    ("fixed", "decimal"): _decimal,
    ("int", "decimal"): _decimal,
    ("long", "decimal"): _decimal,
    ("bytes", "big-decimal"): _big_decimal,
    ("fixed", "uuid"): lambda value, _: UUID(bytes=value),
    ("int", "date"): _time_or_none("int-date"),
    ("int", "time-millis"): _time_or_none("int-time-millis"),
    ("long", "time-micros"): _time_or_none("long-time-micros"),
    ("long", "local-timestamp-millis"): _time_or_none("long-local-timestamp-millis"),
    ("long", "local-timestamp-micros"): _time_or_none("long-local-timestamp-micros"),
    ("long", "local-timestamp-nanos"): _time_or_none("long-local-timestamp-micros", 1000),
    ("string", "encrypted"): _encrypted,
    ("bytes", "encrypted"): _encrypted,
    ("null", "record-name"): lambda _, type_: type_["record"],
}


def _register_conversions() -> None:
    """As logical types with names of our own, so that fastavro applies them while it reads."""
    readers: Any = LOGICAL_READERS
    for (plain, logical), convert in _CONVERSIONS.items():
        readers[f"{plain}-adbandit-{logical}"] = lambda v, type_, _, f=convert: f(v, type_)


_register_conversions()


def decoder(text: str, imports: Iterable[str], encryption: Encryption) -> Decode:
    named: dict[str, Any] = {}
    for each in imports:
        parse_schema(_prepared(json.loads(each), encryption), named)
    written = _prepared(json.loads(text), encryption)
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


def _prepared(type_: Any, encryption: Encryption, namespace: str = "", field: Any = None) -> Any:
    """The same layout of bytes, with our conversions and with a field for each record's name.

    `field` is the one that has this type, with its full name.
    """
    if isinstance(type_, list):
        return [_prepared(branch, encryption, namespace, field) for branch in type_]
    if isinstance(type_, str):
        converted = _with_conversion({"type": type_}, encryption, field)
        return converted if "logicalType" in converted else type_
    if not isinstance(type_["type"], str):
        return _prepared(type_["type"], encryption, namespace, field)
    prepared = _with_conversion(type_, encryption, field)
    for key in {"items", "values"} & type_.keys():
        prepared[key] = _prepared(type_[key], encryption, namespace, field)
    if "fields" in type_:
        own, _, name = type_["name"].rpartition(".")
        namespace = own or type_.get("namespace", namespace) or ""
        name_type = {"type": "null", "logicalType": "record-name", "record": name}
        prepared["fields"] = []
        for each in [*type_["fields"], {"name": RECORD_NAME, "type": name_type}]:
            named = each | {"name": f"{namespace}.{name}.{each['name']}".lstrip(".")}
            its_type = _prepared(each["type"], encryption, namespace, named)
            prepared["fields"].append({"name": each["name"], "type": its_type})
    return prepared


def _with_conversion(type_: dict[str, Any], encryption: Encryption, field: Any) -> dict[str, Any]:
    plain = type_["type"]
    # People often put these on the field. A `fixed` is left alone, since other fields can share it.
    if field and plain in ("bytes", "int", "long"):
        type_ = {key: field[key] for key in _LOGICAL_KEYS if key in field} | type_
    cipher = field and encryption.cipher(field["name"], field.get("confluent:tags", ()))
    if cipher and (plain, "encrypted") in _CONVERSIONS:
        type_ = type_ | {"logicalType": "encrypted", "cipher": cipher}
    # Reading needs no defaults, and fastavro refuses some that registries accept.
    prepared = {key: value for key, value in type_.items() if key not in ("default", "logicalType")}
    if (plain, logical := type_.get("logicalType")) in _CONVERSIONS:
        prepared["logicalType"] = f"adbandit-{logical}"
    return prepared
