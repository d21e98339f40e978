"""The bytes and field names that Redis holds. The scripts get their constants from here."""

import json
import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

import numpy as np

from schemas.campaign import POLICY_NAMES
from schemas.parsing import Kind
from worker.core.model import Decision, Segments, new_decision, new_show
from worker.core.periods import FOLDINGS
from worker.core.rules import Early
from worker.core.table import COLUMNS, DIMENSIONS, MEASURES, Table
from worker.core.tally import Changes, Tally
from worker.store.keys import PLACE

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
_FLAGS = {
    (policy, *(low & bit > 0 for bit in (_STALE, _HOLDOUT, _NOT_SHOWN, _WITHDRAWN))): (
        index << _POLICY_SHIFT | low
    )
    for index, policy in enumerate(POLICY_NAMES)
    for low in range(1 << _POLICY_SHIFT)
}

EARLY_KINDS: tuple[Kind, ...] = ("click", "not_shown")
"""A member of the early set is a digest, then one byte: an index into these."""

pack_cell = struct.Struct(f"<{1 + len(DIMENSIONS)}I").pack
"""A field of the recent hash: the index of a measure, then each dimension."""
_ARM = 1 + DIMENSIONS.index("arm")
_RECENT, _LEDGER = PLACE["recent"], PLACE["ledger"]


def place_in_decision(field: str) -> int:
    """Counted from 1, as in Lua."""
    before = list(_SHOW_FIELDS.values())[: list(_SHOW_FIELDS).index(field)]
    return struct.calcsize("<" + "".join(before)) + 1


def pack_decisions(decisions: Mapping[bytes, Decision]) -> list[bytes]:
    """Each digest, followed by its decision."""
    # Decisions that share a show share the very object, and its id is quicker to look up.
    shows: dict[int, bytes] = {}
    flat: list[bytes] = []
    for digest, (show, partition, offset, withdrawn, bin_) in decisions.items():
        if withdrawn or not (value := shows.get(id(show))):
            arm, probability, policy, holdout, segment, stale, not_shown, at, window, start = show
            flags = _FLAGS[policy, stale, holdout, not_shown, withdrawn]
            time = at.to_bytes(TIME_BYTES, "little")
            value = _SHOW.pack(flags, arm, probability, time, window, start - at, segment)
            if not withdrawn:
                shows[id(show)] = value
        value += _SOURCE.pack(offset << _PARTITION_BITS | partition)
        flat += digest, value if bin_ is None else value + bytes([bin_])
    return flat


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


def pack_additions(changes: Changes, arms: Sequence[str]) -> list[bytes | str | int]:
    """For each number to add to: the place of its hash among the keys, its field and the amount."""
    flat: list[bytes | str | int] = []
    totals: dict[tuple[int, int], int] = {}
    for cell, amount in changes.cells.items():
        flat += _RECENT, pack_cell(*cell), amount
        total = cell[0], cell[_ARM]
        totals[total] = totals.get(total, 0) + amount
    for (measure, arm), amount in totals.items():
        flat += PLACE[MEASURES[measure]], arms[arm], amount
    for count, amount in changes.counts.items():
        flat += _LEDGER, count_field(*count), amount
    return flat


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


def period_field(table: str, start: int) -> str:
    """In the tables hash. The field with the table's bare name lists the starts."""
    return f"{table}:{start}"


def pack_tables(tally: Tally) -> dict[str, bytes]:
    """The whole of the tables hash, for a tally that is folded."""
    return {
        field: value
        for name in FOLDINGS
        for field, value in pack_table(name, getattr(tally, name)).items()
    }


def pack_table(name: str, table: Table, other_starts: Iterable[int] = ()) -> dict[str, bytes]:
    """The fields for these periods, and the list of starts, which has the others too."""
    periods = table.split()
    fields = {period_field(name, start): _pack_period(rows) for start, rows in periods.items()}
    starts = sorted({*periods, *other_starts})
    return fields | {name: json.dumps(starts, separators=(",", ":")).encode()}


def _pack_period(rows: Table) -> bytes:
    """A line of column names and types goes first, so that adding a column needs no migration."""
    lowest, highest = rows.columns.min(axis=1).tolist(), rows.columns.max(axis=1).tolist()
    heading = ",".join(
        f"{name}:{_narrowest_type(low, high)}"
        for name, low, high in zip(COLUMNS, lowest, highest, strict=True)
        if name != "second" and (low or high)
    ).encode()
    records = np.empty(len(rows), _record_type(heading))
    for name in records.dtype.names or ():
        records[name] = rows[name]
    return heading + b"\n" + records.tobytes()


def _narrowest_type(low: int, high: int) -> str:
    if low < 0 or high >> 32:
        return "i8"
    return "u4" if high >> 16 else "u2" if high >> 8 else "u1"


@lru_cache(maxsize=1024)
def _record_type(heading: bytes) -> np.dtype[np.void]:
    columns = (column.split(":") for column in heading.decode().split(","))
    return np.dtype([(name, f"<{kind}") for name, kind in columns])


def unpack_starts(packed: bytes) -> list[int]:
    return list(json.loads(packed or b"[]"))


def unpack_table(starts: Sequence[int], periods: Sequence[bytes]) -> Table:
    """A column that a period does not name is zero."""
    if not periods:
        return Table.of()
    parts = [period.split(b"\n", 1) for period in periods]
    sizes = [len(rows) // _record_type(heading).itemsize for heading, rows in parts]
    table, first = Table.of(sum(sizes)), 0
    table["second"][:] = np.repeat(starts, sizes)
    # Neighbours mostly have the same types, and are quicker to read together.
    for heading, alike in groupby(parts, itemgetter(0)):
        records = np.frombuffer(b"".join(map(itemgetter(1), alike)), _record_type(heading))
        for name in records.dtype.names or ():
            table[name][first : first + len(records)] = records[name]
        first += len(records)
    return table


def pack_segments(names: Sequence[str]) -> bytes:
    return json.dumps(names, ensure_ascii=False).encode()


@lru_cache(maxsize=256)
def unpack_segments(packed: bytes) -> Segments:
    return Segments(json.loads(packed or b"[]"))


def count_field(histogram: str, label: str) -> str:
    return f"count:{histogram}:{label}"


@lru_cache(maxsize=4096)
def offset_field(topic_id: str, partition: int) -> str:
    return f"offset:{topic_id}:{partition}"
