"""Kafka's default partitioner, murmur2, for many keys at once.

kafka-python hashes each key in a Python loop, which is a tenth of the work per impression.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# These, and the shifts below, are murmur2's own constants, as in Kafka's Java client.
_SEED, _MIX = 0x9747B28C, np.uint32(0x5BD1E995)
_WITHOUT_SIGN_BIT = 0x7FFFFFFF


def partitions_of(keys: Sequence[bytes], partitions: int) -> list[int]:
    by_length: dict[int, list[int]] = defaultdict(list)
    for index, key in enumerate(keys):
        by_length[len(key)].append(index)
    hashes = np.zeros(len(keys), np.uint32)
    for length, indexes in by_length.items():
        table = np.frombuffer(b"".join([keys[index] for index in indexes]), np.uint8)
        hashes[indexes] = _murmur2(table.reshape(len(indexes), length))
    result: list[int] = ((hashes & _WITHOUT_SIGN_BIT) % partitions).tolist()
    return result


def _murmur2(keys: NDArray[np.uint8]) -> NDArray[np.uint32]:
    count, length = keys.shape
    words = np.pad(keys, [(0, 0), (0, -length % 4)]).view("<u4").T
    hashes = np.full(count, _SEED ^ length, np.uint32)
    for word in words[: length // 4] * _MIX:
        hashes = hashes * _MIX ^ (word ^ word >> 24) * _MIX
    if length % 4:
        hashes = (hashes ^ words[-1]) * _MIX
    hashes = (hashes ^ hashes >> 13) * _MIX
    hashes ^= hashes >> 15
    return hashes
