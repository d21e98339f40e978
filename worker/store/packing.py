"""The binary forms of what goes into scripts and into Redis. `lua/common.lua` mirrors them."""

import struct
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from schemas.limits import grace_ms

# With a 30-byte decision, this just fits the 16- and 32-byte size classes of Redis's allocator.
DIGEST_BYTES = 14
_EMPTY_HASH = blake2b(digest_size=DIGEST_BYTES)

STALE, HOLDOUT, BORN_WITHDRAWN, WITHDRAWN = 1, 2, 4, 8
POLICY_SHIFT = 4
NO_ARM = 0xFFFF

CLICK, NOT_SHOWN, SKIPPED = range(3)

# digest, partition, offset, appended, first appended, arm, probability, flags, segment in the call
PROPOSAL = struct.Struct(f"<{DIGEST_BYTES}sHqqqHfBH")
# digest, partition, offset, appended, happened, first appended, kind, time replaced
SIGNAL = struct.Struct(f"<{DIGEST_BYTES}sHqqqqB?")
# A six-byte number is its low four bytes and its high two.
STORED = struct.Struct("<BHfIHIiBHIH")
RECENT_FIELD = np.dtype(
    [("second", "<u4"), ("arm", "<u2"), ("segment", "u1"), ("holdout", "u1"), ("is_click", "u1")]
)


def digest_of(impression_id: str) -> bytes:
    # Copying a hash is quicker than setting one up.
    digest = _EMPTY_HASH.copy()
    digest.update(impression_id.encode())
    return digest.digest()


class Signal(NamedTuple):
    """A feedback record, as the counting rules see it. Times are epoch milliseconds."""

    digest: bytes
    partition: int
    offset: int
    appended: int
    happened: int
    first_appended: int
    kind: int
    time_replaced: bool = False


class Stored(NamedTuple):
    """A remembered decision. Times are epoch milliseconds."""

    flags: int
    arm: int
    probability: float
    decided_at: int
    window: int
    feedback_from: int
    segment: int
    partition: int
    offset: int
    delay_bin: int | None = None
    """Set once it is clicked."""

    @property
    def feedback_until(self) -> int:
        return self.decided_at + self.window + grace_ms(self.window)

    @property
    def identity(self) -> tuple[int, int, int]:
        """The same for a decision and its repeats."""
        return self.decided_at, self.partition, self.offset

    def pack(self) -> bytes:
        packed = STORED.pack(
            self.flags,
            self.arm,
            self.probability,
            *_split(self.decided_at),
            self.window,
            self.feedback_from - self.decided_at,
            self.segment,
            self.partition,
            *_split(self.offset),
        )
        return packed if self.delay_bin is None else packed + bytes([self.delay_bin])


def unpack(value: bytes) -> Stored:
    flags, arm, chance, low, high, window, lead, segment, partition, low_offset, high_offset = (
        STORED.unpack_from(value)
    )
    at, offset = high << 32 | low, high_offset << 32 | low_offset
    delay_bin = value[STORED.size] if len(value) > STORED.size else None
    return Stored(flags, arm, chance, at, window, at + lead, segment, partition, offset, delay_bin)


def _split(number: int) -> tuple[int, int]:
    return number & 0xFFFFFFFF, number >> 32
