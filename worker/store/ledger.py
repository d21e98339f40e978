"""The fields of a campaign's ledger that are named or packed by a rule."""

import json
from functools import lru_cache
from hashlib import blake2b

from worker.core.context import Values

_MOST_CACHED_BYTES = 8000


def pack_values(values: Values) -> dict[str, bytes]:
    """For the ledger. The tag tells them from any others, so that a check need not send them."""
    packed = json.dumps(values.names, ensure_ascii=False, separators=(",", ":")).encode()
    return {"values": packed, "values_tag": blake2b(packed, digest_size=8).hexdigest().encode()}


def unpack_values(packed: bytes) -> Values:
    """Many campaigns' values are read again and again. Long lists would make the cache large."""
    return (_cached_values if len(packed) <= _MOST_CACHED_BYTES else _values)(packed)


def _values(packed: bytes) -> Values:
    return Values(map(tuple, json.loads(packed or b"[]")))


_cached_values = lru_cache(maxsize=256)(_values)


def count_field(histogram: str, label: str) -> str:
    return f"count:{histogram}:{label}"


@lru_cache(maxsize=4096)
def offset_field(topic_id: str, partition: int) -> str:
    return f"offset:{topic_id}:{partition}"
