"""The bytes and field names that Redis holds. The scripts get their constants from here."""

import json
import struct
import zlib
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

import numpy as np

from schemas.campaign import POLICY_NAMES
from schemas.parsing import Kind
from worker.core.model import Decision, Show, new_decision, new_show
from worker.core.rules import Early
from worker.core.table import COLUMNS, DIMENSIONS, Table
from worker.core.tally import Tally

TIME_BYTES = 6

# A decision is these fields, then its source, then one byte for the delay bin once it is clicked.
# That makes 30 or 31 bytes, which fit a 32-byte block of Redis's memory.
_SHOW_FIELDS = {
    "flags": "B",
    "arm": "h",
    "probability": "f",
    "decided_at": f"{TIME_BYTES}s",
    "window": "I",
    "feedback_from_less_decided_at": "i",
    "segment": "B",
}
_SHOW = struct.Struct("<" + "".join(_SHOW_FIELDS.values()))
# The partition is the low two bytes, and the offset the other six.
_SOURCE, _PARTITION_BITS = struct.Struct("<Q"), 16
# The flags' high four bits are the policy's index.
_STALE, _HOLDOUT, _NOT_SHOWN, _WITHDRAWN, _POLICY_SHIFT = 1, 2, 4, 8, 4

EARLY_KINDS: tuple[Kind, ...] = ("click", "not_shown")
"""A member of the early set is a digest, then one byte: an index into these."""

pack_cell = struct.Struct(f"<{1 + len(DIMENSIONS)}I").pack
"""A field of the recent hash: the index of a measure, then each dimension."""


def place_in_decision(field: str) -> int:
    """Counted from 1, as in Lua."""
    before = list(_SHOW_FIELDS.values())[: list(_SHOW_FIELDS).index(field)]
    return struct.calcsize("<" + "".join(before)) + 1


def pack_decisions(decisions: Collection[Decision]) -> list[bytes]:
    # Decisions that share a show share the very object, and its id is quicker to look up.
    shows: dict[int, bytes] = {}
    source, values = _SOURCE.pack, []
    for show, partition, offset, withdrawn, bin_ in decisions:
        if withdrawn or not (value := shows.get(id(show))):
            value = _pack_show(show, withdrawn)
            if not withdrawn:
                shows[id(show)] = value
        value += source(offset << _PARTITION_BITS | partition)
        values.append(value if bin_ is None else value + bytes([bin_]))
    return values


def _pack_show(show: Show, withdrawn: bool) -> bytes:
    arm, probability, policy, holdout, segment, stale, not_shown, at, window, feedback_from = show
    flags = stale * _STALE | holdout * _HOLDOUT | not_shown * _NOT_SHOWN | withdrawn * _WITHDRAWN
    flags |= POLICY_NAMES.index(policy) << _POLICY_SHIFT
    time = at.to_bytes(TIME_BYTES, "little")
    return _SHOW.pack(flags, arm, probability, time, window, feedback_from - at, segment)


def unpack_decision(value: bytes) -> Decision:
    flags, arm, probability, time, window, lead, segment = _SHOW.unpack_from(value)
    at = int.from_bytes(time, "little")
    choice = arm, probability, POLICY_NAMES[flags >> _POLICY_SHIFT], flags & _HOLDOUT > 0, segment
    show = new_show((*choice, flags & _STALE > 0, flags & _NOT_SHOWN > 0, at, window, at + lead))
    offset, partition = divmod(_SOURCE.unpack_from(value, _SHOW.size)[0], 1 << _PARTITION_BITS)
    bin_ = value[-1] if len(value) > _SHOW.size + _SOURCE.size else None
    return new_decision((show, partition, offset, flags & _WITHDRAWN > 0, bin_))


def pack_chunk(decided_at: int, feedback_until: int, digests: Iterable[bytes]) -> bytes:
    """An entry of the expiry list: decisions to forget together, and their latest times."""
    head = decided_at.to_bytes(TIME_BYTES, "little") + feedback_until.to_bytes(TIME_BYTES, "little")
    return head + b"".join(digests)


def pack_early(early: Early) -> list[tuple[int | bytes, ...]]:
    """Scores and members."""
    return [
        (at, digest + bytes([EARLY_KINDS.index(kind)]))
        for digest, kinds in early.items()
        for kind, at in kinds.items()
    ]


def unpack_early(members_and_scores: Sequence[bytes]) -> Early:
    early: Early = {}
    for member, score in zip(members_and_scores[::2], members_and_scores[1::2], strict=True):
        early.setdefault(member[:-1], {})[EARLY_KINDS[member[-1]]] = int(float(score))
    return early


def unpack_cells(fields_and_amounts: Sequence[bytes]) -> Table:
    cells = np.frombuffer(b"".join(fields_and_amounts[::2]), "<u4")
    return Table.from_cells(cells, list(map(int, fields_and_amounts[1::2])))


def pack_tables(tally: Tally) -> dict[str, bytes]:
    """The whole of the tables hash, for a tally that is folded."""
    return {"timeline": pack_table(tally.timeline), "days": pack_table(tally.days)}


def pack_table(table: Table) -> bytes:
    """The names of the columns go first, so that adding one needs no migration."""
    return zlib.compress(
        b"%s\n%s" % (",".join(COLUMNS).encode(), table.columns.astype("<i8").tobytes()), 1
    )


def unpack_table(packed: bytes) -> Table:
    if not packed:
        return Table.of()
    heading, numbers = zlib.decompress(packed).split(b"\n", 1)
    names = heading.decode().split(",")
    columns = np.frombuffer(numbers, "<i8").reshape(len(names), -1)
    return Table.of(columns.shape[1], **dict(zip(names, columns, strict=True)))


def pack_segments(names: Sequence[str]) -> bytes:
    return json.dumps(names, ensure_ascii=False).encode()


@lru_cache(maxsize=4096)
def unpack_segments(packed: bytes) -> list[str]:
    """The list is shared, so it must not be changed."""
    return list(json.loads(packed or b"[]"))


def count_field(histogram: str, label: str) -> str:
    return f"count:{histogram}:{label}"


@lru_cache(maxsize=4096)
def offset_field(topic_id: str, partition: int) -> str:
    return f"offset:{topic_id}:{partition}"
