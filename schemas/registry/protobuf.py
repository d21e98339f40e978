"""Decoding Protobuf, with Google's own library.

Its JSON form will not do: it cannot tell a false that was sent from one that was not, and it fails
on a whole record for one odd time or NaN.
"""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cache, partial
from io import BytesIO
from itertools import takewhile
from typing import Any

from fastavro import schemaless_reader
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message_factory import GetMessageClass

from schemas.limits import MAX_RECORD_BYTES
from schemas.registry.encryption import Encryption
from schemas.registry.protoc import compile_schema
from schemas.registry.values import (
    CASE_SUFFIX,
    RECORD_NAME,
    Amount,
    Decode,
    Encrypted,
    Message,
    Symbol,
    Unsent,
    as_written,
    decimal_text,
)

_Convert = Callable[[Any], Any]

_DEEPEST_TYPE = 100
_BLANK = re.compile(r"(.*_)?(UNSPECIFIED|UNKNOWN|UNDEFINED|UNSET)(_.*)?", re.IGNORECASE)
_TEXT_AND_BYTES = (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES)
_WRAPPERS = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")


def _struct_value(value: Any) -> Any:
    kind = value.WhichOneof("kind")
    if kind in (None, "null_value"):
        return None
    held = getattr(value, kind)
    return _SINGLE_VALUES[held.DESCRIPTOR.full_name](held) if hasattr(held, "DESCRIPTOR") else held


def _money(money: Any) -> Amount:
    amount = Amount(money.units + Decimal(money.nanos).scaleb(-9))
    amount.currency = money.currency_code
    return amount


# The messages that stand for one value.
_SINGLE_VALUES: dict[str, _Convert] = {
    **{f"google.protobuf.{kind}Value": lambda m: m.value for kind in _WRAPPERS},
    "google.protobuf.FloatValue": lambda m: as_written(m.value),
    "google.protobuf.Timestamp": lambda m: m.seconds * 1000 + m.nanos // 10**6,
    "google.protobuf.Struct": lambda m: {k: _struct_value(v) for k, v in m.fields.items()},
    "google.protobuf.ListValue": lambda m: list(map(_struct_value, m.values)),
    "google.protobuf.Value": _struct_value,
    "google.type.Decimal": lambda m: m.value or None,
    "google.type.Money": _money,
    "confluent.type.Decimal": lambda m: decimal_text(m.value, m.scale),
}


def decoder(text: str, imports: Mapping[str, str], encryption: Encryption) -> Decode:
    top_level = list(compile_schema(text, imports).message_types_by_name.values())
    shape_of = cache(partial(_Shape, encryption))

    @cache
    def root(indexes: tuple[int, ...], needed: frozenset[str]) -> tuple[Any, _Shape]:
        type_ = _type_at(indexes, top_level)
        shape = _Shape(encryption, type_, needed)
        shape.defaults[RECORD_NAME] = type_.name
        return GetMessageClass(type_), shape

    def decode(payload: bytes, needed: frozenset[str]) -> Message:
        indexes, start = ((0,), 1) if payload[:1] == b"\0" else _read_indexes(payload)
        class_, shape = root(indexes, needed)
        return Message(_Conversion(shape_of).fields(class_.FromString(payload[start:]), shape))

    return decode


def _read_indexes(payload: bytes) -> tuple[tuple[int, ...], int]:
    """Which of the file's messages this is, and where it starts. The numbers are as in Avro."""
    stream = BytesIO(payload)
    try:
        count: Any = schemaless_reader(stream, "int", None)
        if 0 < count <= _DEEPEST_TYPE:
            indexes: Any = [schemaless_reader(stream, "int", None) for _ in range(count)]
            return tuple(indexes), stream.tell()
    except (EOFError, IndexError):
        pass
    raise ValueError("it does not say which of the schema's messages it is")


def _type_at(indexes: tuple[int, ...], types: list[Any]) -> Any:
    index, *deeper = indexes
    if 0 <= index < len(types) and _is_map_entry(types[index]):
        # Some serializers do not count the messages that the compiler makes for maps.
        types = [each for each in types if not _is_map_entry(each)]
    if not 0 <= index < len(types):
        raise ValueError("it names a message that the schema does not have")
    return _type_at(tuple(deeper), list(types[index].nested_types)) if deeper else types[index]


def _is_map_entry(type_: Any) -> bool:
    return bool(type_ and type_.GetOptions().map_entry)


def _symbols(enum: Any) -> dict[int, Symbol]:
    own = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", enum.name).upper() + "_"
    names = [value.name for value in enum.values]
    words = zip(*(name.split("_")[:-1] for name in names), strict=False)
    shared = "".join(f"{same[0]}_" for same in takewhile(lambda w: len(set(w)) == 1, words))
    prefix = own if any(name.startswith(own) for name in names) else shared
    # Of two names for one number, the first is the usual one.
    return {
        v.number: Symbol(v.name, v.name.removeprefix(prefix), bool(_BLANK.fullmatch(v.name)))
        for v in reversed(enum.values)
    }


class _Field:
    """What is worked out once for a field, so that each record only looks it up."""

    def __init__(self, field: Any, encryption: Encryption) -> None:
        self.name: str = field.name
        self.is_map = _is_map_entry(field.message_type)
        self.is_list = field.is_repeated and not self.is_map
        oneof = field.containing_oneof
        # The compiler gives each `optional` field a oneof of its own, named with an underscore.
        self.case = oneof.name + CASE_SUFFIX if oneof and not oneof.name.startswith("_") else None
        item = field.message_type.fields_by_name["value"] if self.is_map else field
        self.convert = _conversion_of(item)
        """None for a message with fields of its own."""
        can_be_encrypted = encryption.of_fields and item.type in _TEXT_AND_BYTES
        if can_be_encrypted and (cipher := encryption.cipher(field.full_name, _tags(field))):
            self.convert = partial(Encrypted, cipher=cipher)


def _tags(field: Any) -> list[str]:
    """Only the schema's own pool knows Confluent's option, and only if the schema imports it."""
    try:
        meta = field.file.pool.FindExtensionByName("confluent.field_meta")
    except KeyError:
        return []
    options = GetMessageClass(meta.containing_type)
    return list(options.FromString(field.GetOptions().SerializeToString()).Extensions[meta].tags)


def _conversion_of(field: Any) -> _Convert | None:
    if field.message_type:
        return _SINGLE_VALUES.get(field.message_type.full_name)
    if field.enum_type:
        symbols = _symbols(field.enum_type)
        return lambda number: symbols.get(number, number)
    return as_written if field.type == FieldDescriptor.TYPE_FLOAT else lambda value: value


def _defaults(fields: list[Any]) -> dict[str, Any]:
    """What a message has where nothing was sent. Empty text, lists and maps count as absent."""
    defaults = {}
    for field in fields:
        if field.is_repeated or field.containing_oneof or not (convert := _conversion_of(field)):
            continue
        if field.has_default_value:
            defaults[field.name] = convert(field.default_value)
        elif not field.has_presence and field.default_value not in ("", b""):
            defaults[field.name] = Unsent(convert(field.default_value))
    return defaults


class _Shape:
    """A type of message's fields and defaults. A oneof is always kept, to tell its case."""

    def __init__(
        self, encryption: Encryption, type_: Any, needed: frozenset[str] | None = None
    ) -> None:
        kept = [f for f in type_.fields if needed is None or f.name in needed or f.containing_oneof]
        self.fields = {field: _Field(field, encryption) for field in kept}
        self.defaults = _defaults(kept)
        # A message around one list is Protobuf's way to tell an empty list from none.
        if needed is None and len(kept) == 1 and self.fields[kept[0]].is_list:
            self.defaults[kept[0].name] = []


class _Conversion:
    """Of one record to dicts and lists."""

    def __init__(self, shape_of: Callable[[Any], _Shape]) -> None:
        self._shape_of = shape_of
        # An empty message takes two bytes, and may stand for hundreds of defaults.
        self._room = MAX_RECORD_BYTES

    def fields(self, message: Any, shape: _Shape | None = None) -> dict[str, Any]:
        shape = shape or self._shape_of(message.DESCRIPTOR)
        self._room -= len(shape.defaults)
        if self._room < 0:
            raise ValueError(f"it holds more than {MAX_RECORD_BYTES} values")
        record = shape.defaults.copy()
        for descriptor, value in message.ListFields():
            if not (field := shape.fields.get(descriptor)):
                continue
            convert = field.convert or self.fields
            if field.is_map:
                record[field.name] = {str(key): convert(value[key]) for key in value}
            else:
                record[field.name] = list(map(convert, value)) if field.is_list else convert(value)
            if field.case:
                record.setdefault(field.case, field.name)
        return record
