"""The values that a decoded record has besides those of JSON."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np

from schemas.registry.encryption import Cipher

Decode = Callable[[bytes, frozenset[str]], Any]
"""From a payload to its record. Only these of its top-level fields are needed."""

RECORD_NAME = "@name"
"""The key under which a record has the name of its type, such as `Click`."""

CASE_SUFFIX = "_case"
"""After the name of a Protobuf `oneof`, it makes the key that tells which field is set."""

# Writing a number out in digits takes the square of its length.
_LONGEST_DECIMAL_BYTES = 512


class Symbol:
    """A value of a Protobuf enum."""

    def __init__(self, value: str, short: str, is_blank: bool) -> None:
        self.value = value
        self.short = short
        """Without the prefix that the enum's values share: CLICK for EVENT_TYPE_CLICK."""
        self.is_blank = is_blank
        """It stands for no value, as EVENT_TYPE_UNSPECIFIED does."""


class Unsent:
    """A false or a zero that may never have been set, since Protobuf sends neither."""

    def __init__(self, value: bool | float | Symbol) -> None:
        self.value = value


class Amount(str):
    """The digits of a `google.type.Money`."""

    currency = ""


class Encrypted:
    """Text or bytes that the sender's serializer has encrypted."""

    def __init__(self, ciphertext: str | bytes, cipher: Cipher) -> None:
        self.value = ciphertext if cipher == "deterministic" else None
        """A deterministic cipher still tells which values are equal. Another tells nothing."""


class Message(dict[str, Any]):
    """A whole Protobuf record, which may hold a Symbol or an Unsent at any depth."""


def decimal_text(unscaled: bytes | int, scale: int) -> str:
    if isinstance(unscaled, bytes):
        if len(unscaled) > _LONGEST_DECIMAL_BYTES:
            raise ValueError(f"a decimal has {len(unscaled)} bytes")
        unscaled = int.from_bytes(unscaled, signed=True)
    return str(Decimal(f"{unscaled}E{-scale}"))


def as_written(number: float) -> float:
    """The number that a sender put in a 32-bit float: 59.9, and not 59.900001525878906."""
    return float(str(np.float32(number)))
