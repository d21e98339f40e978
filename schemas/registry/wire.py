"""Confluent's wire format: a zero, a schema's id in four bytes, and then the payload."""

import re
from typing import TypeGuard

FRAME_BYTES = 5

# A dead letter that is sent back must say when it first reached Kafka, and must still suit the
# topic's other readers. So the time goes after the payload, in a form that they pass over.
# To Protobuf this is an unknown field of the highest number, and Avro stops reading before it.
# No text can end like it, since it is not UTF-8.
_FIELD_NAME = b"adbandit_first_appended_ms="
_FIELD = b"\xfa\xff\xff\xff\x0f" + bytes([len(_FIELD_NAME) + 15]) + _FIELD_NAME
_FIELD_BYTES = len(_FIELD) + 15
# A JSON Schema may forbid one more field, so JSON gets the time's bits as white space.
_BITS = 48
_WHITE_SPACE = re.compile(rb"\r([ \t]{%d})\r" % _BITS)
_TO_WHITE_SPACE, _TO_BITS = bytes.maketrans(b"01", b" \t"), bytes.maketrans(b" \t", b"01")


def is_framed(value: bytes | None) -> TypeGuard[bytes]:
    return value is not None and len(value) >= FRAME_BYTES and value[0] == 0


def schema_id(value: bytes) -> int:
    return int.from_bytes(value[1:FRAME_BYTES])


def stamp(first_appended: int, is_json: bool) -> bytes:
    """What to put after a payload."""
    if is_json:
        return f"\r{first_appended:0{_BITS}b}\r".encode().translate(_TO_WHITE_SPACE)
    return _FIELD + b"%015d" % first_appended


def split(value: bytes, is_json: bool) -> tuple[bytes, int | None]:
    """The payload, and the time in its stamp if it has one."""
    if is_json:
        if value[-1] == ord("\r") and (found := _WHITE_SPACE.fullmatch(value[-_BITS - 2 :])):
            return value[FRAME_BYTES:], int(found[1].translate(_TO_BITS), 2)
    elif value.startswith(_FIELD, -_FIELD_BYTES) and value[-15:].isdigit():
        return value[FRAME_BYTES:-_FIELD_BYTES], int(value[-15:])
    return value[FRAME_BYTES:], None
