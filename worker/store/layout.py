"""The bytes and field names that Redis holds. The scripts get their constants from here."""

import json
import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import groupby
from operator import itemgetter
from typing import TypeVar

import numpy as np

from schemas.campaign import POLICY_NAMES
from schemas.limits import MAX_ATTRIBUTES
from schemas.parsing import Kind
from worker.core.context import Values
from worker.core.model import NO_ARM, UNIT_WEIGHT, Decision, Show, new_decision, new_show
from worker.core.rules import Early
from worker.core.table import TOTALS, Columns, Pairs, Table
from worker.core.tally import Changes, Tally, viewer_rows
from worker.store.keys import PLACE

AnyTable = TypeVar("AnyTable", bound=Columns)

TABLES = ("timeline", "days", "pairs")
"""Those of a tally, as the tables hash has them: in a slice per period, or for pairs per arm."""

TIME_BYTES = 6

# A decision is these fields, then its source, then one byte for the delay bin once it is clicked.
# That makes 30 or 31 bytes, which fit a 32-byte block of Redis's memory. `value` is the viewer's
# only value, or zero. A decision that needs more has the long form: `value` is then the number of
# values, and after the source come the rival, the weight and each value, in two bytes each. A
# show has a rival or a line-up and never both, so a line-up is held as a rival below NO_ARM.
_SHOW_FIELDS = {
    "flags": "B",
    "arm": "h",
    "probability": "f",
    "decided_at": f"{TIME_BYTES}s",
    "window": "I",
    "feedback_from_less_decided_at": "i",
    "value": "B",
}
_SHOW = struct.Struct("<" + "".join(_SHOW_FIELDS.values()))
# The partition is the low two bytes, and the offset the other six.
_SOURCE, _PARTITION_BITS = struct.Struct("<Q"), 16
_SHORT_BYTES = _SHOW.size + _SOURCE.size
_LONG_PARTS = [struct.Struct(f"<hH{values}H") for values in range(MAX_ATTRIBUTES + 2)]
_SHORT_CONTEXTS: list[tuple[int, ...]] = [(), *((value,) for value in range(1, 256))]
_SHORT_VALUES = {context: value for value, context in enumerate(_SHORT_CONTEXTS)}
# The three bits between the low four flags and the top one are the policy's index.
_STALE, _HOLDOUT, _NOT_SHOWN, _WITHDRAWN, _POLICY_SHIFT, _LONG = 1, 2, 4, 8, 4, 128
_FLAGS = {
    (policy, *(low & bit > 0 for bit in (_STALE, _HOLDOUT, _NOT_SHOWN, _WITHDRAWN))): (
        index << _POLICY_SHIFT | low
    )
    for index, policy in enumerate(POLICY_NAMES)
    for low in range(1 << _POLICY_SHIFT)
}

EARLY_KINDS: tuple[Kind, ...] = ("click", "not_shown")
"""A member of the early set is a digest, then one byte: an index into these."""

pack_cell = struct.Struct(f"<{1 + len(Table.DIMENSIONS)}I").pack
"""A field of the recent hash: the index of a measure, then each dimension."""
_ARM = 1 + Table.DIMENSIONS.index("arm")
# Nearly every viewer is another combination of values, and a field for each would be slow. So all
# the viewers of a transaction make one field of the recent hash: this letter, the length of a row,
# and the rows. Its number tells how many transactions had these very rows.
_VIEWERS = b"v"
UNFOLDED_VIEWERS = b"rows"
"""The field of the recent hash that counts their rows after the first, for an early fold."""
_RECENT, _LEDGER = PLACE["recent"], PLACE["ledger"]


def place_in_decision(field: str) -> int:
    """Counted from 1, as in Lua."""
    before = list(_SHOW_FIELDS.values())[: list(_SHOW_FIELDS).index(field)]
    return struct.calcsize("<" + "".join(before)) + 1


def pack_decisions(decisions: Mapping[bytes, Decision]) -> list[bytes]:
    """Each digest, followed by its decision."""
    # Decisions that share a show share the very object, and its id is quicker to look up.
    shows: dict[int, tuple[bytes, bytes]] = {}
    flat: list[bytes] = []
    for digest, (show, partition, offset, withdrawn, bin_) in decisions.items():
        if withdrawn:
            head, tail = _pack_show(show, withdrawn)
        else:
            if not (packed := shows.get(id(show))):
                packed = shows[id(show)] = _pack_show(show, withdrawn)
            head, tail = packed
        value = head + _SOURCE.pack(offset << _PARTITION_BITS | partition) + tail
        flat += digest, value if bin_ is None else value + bytes([bin_])
    return flat


def _pack_show(show: Show, withdrawn: bool) -> tuple[bytes, bytes]:
    """What goes before the source, and what goes after it."""
    arm, chance, held, rival, weight, context, policy, stale, gave_up, at, window, start, _ = show
    flags, tail = _FLAGS[policy, stale, held, gave_up, withdrawn], b""
    rival -= show.lineup
    value = _SHORT_VALUES.get(context)
    if value is None or rival != NO_ARM or weight != UNIT_WEIGHT:
        flags, value = flags | _LONG, len(context)
        tail = _LONG_PARTS[value].pack(rival, weight, *context)
    time = at.to_bytes(TIME_BYTES, "little")
    return _SHOW.pack(flags, arm, chance, time, window, start - at, value), tail


def unpack_decision(packed: bytes) -> Decision:
    flags, arm, probability, time, window, lead, value = _SHOW.unpack_from(packed)
    if flags & _LONG:
        more = _LONG_PARTS[value].unpack_from(packed, _SHORT_BYTES)
        rival, lineup = (more[0], 0) if more[0] >= NO_ARM else (NO_ARM, NO_ARM - more[0])
        viewer, size = (rival, more[1], more[2:]), _SHORT_BYTES + _LONG_PARTS[value].size
    else:
        viewer, size, lineup = (NO_ARM, UNIT_WEIGHT, _SHORT_CONTEXTS[value]), _SHORT_BYTES, 0
    at, policy = int.from_bytes(time, "little"), POLICY_NAMES[(flags & ~_LONG) >> _POLICY_SHIFT]
    choice = arm, probability, flags & _HOLDOUT > 0, *viewer, policy
    rest = flags & _STALE > 0, flags & _NOT_SHOWN > 0, at, window, at + lead, lineup
    show = new_show(choice + rest)
    offset, partition = divmod(_SOURCE.unpack_from(packed, _SHOW.size)[0], 1 << _PARTITION_BITS)
    bin_ = packed[-1] if len(packed) > size else None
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
        if cell[0] < len(TOTALS):
            flat += _RECENT, pack_cell(*cell), amount
            total = cell[0], cell[_ARM]
            totals[total] = totals.get(total, 0) + amount
        else:
            # These can be large, and some versions of Redis would write 100000000 as 1e+8.
            flat += _RECENT, pack_cell(*cell), str(amount)
    for (measure, arm), amount in totals.items():
        flat += PLACE[TOTALS[measure]], arms[arm], amount
    if changes.viewers:
        flat += _RECENT, _pack_viewers(changes.viewers), 1
        if more := len(changes.viewers) - 1:
            flat += _RECENT, UNFOLDED_VIEWERS, more
    for count, amount in changes.counts.items():
        flat += _LEDGER, count_field(*count), amount
    return flat


def _pack_viewers(viewers: Mapping[tuple[int, ...], int]) -> bytes:
    if len(viewers) == 1:
        # The usual case with many campaigns, for which NumPy takes several times as long.
        [((measure, *rest), amount)] = viewers.items()
        length = len(rest) + 2
        return _VIEWERS + struct.pack(f"<B{length}h", length, measure, amount, *rest)
    rows = viewer_rows(viewers)
    return _VIEWERS + bytes([rows.shape[1]]) + rows.astype("<i2").tobytes()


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


def unpack_cells(recent: Mapping[bytes, bytes]) -> Table:
    fields = [field for field in recent if field[0] < len(Table.MEASURES)]
    cells = np.frombuffer(b"".join(fields), "<u4")
    return Table.from_cells(cells, [int(recent[field]) for field in fields])


def unpack_viewers(recent: Mapping[bytes, bytes]) -> list[Pairs]:
    by_length: dict[int, list[bytes]] = {}
    for field in recent:
        if field.startswith(_VIEWERS):
            by_length.setdefault(field[1], []).append(field)
    found = []
    for length, fields in by_length.items():
        packed = b"".join([field[2:] for field in fields])
        rows = np.frombuffer(packed, "<i2").reshape(-1, length).astype(np.int64)
        sizes = [(len(field) - 2) // (2 * length) for field in fields]
        rows[:, 1] *= np.repeat([int(recent[field]) for field in fields], sizes)
        found.append(Pairs.of_viewers(rows))
    return found


def slice_field(table: str, start: int) -> str:
    """In the tables hash. The field with the table's bare name lists the starts.

    A slice's start is the number that all its rows have in the first dimension.
    """
    return f"{table}:{start}"


def pack_tables(tally: Tally) -> dict[str, bytes]:
    """The whole of the tables hash, for a tally that is folded."""
    return {
        field: value
        for name in TABLES
        for field, value in pack_table(name, getattr(tally, name)).items()
    }


def pack_table(name: str, table: Columns, other_starts: Iterable[int] = ()) -> dict[str, bytes]:
    """The fields for these slices, and the list of starts, which has the others too."""
    slices = table.split()
    fields = {slice_field(name, start): _pack_slice(rows) for start, rows in slices.items()}
    starts = sorted({*slices, *other_starts})
    return fields | {name: json.dumps(starts, separators=(",", ":")).encode()}


def _pack_slice(rows: Columns) -> bytes:
    """A line of column names and types goes first, so that adding a column needs no migration."""
    lowest, highest = rows.columns.min(axis=1).tolist(), rows.columns.max(axis=1).tolist()
    heading = ",".join(
        f"{name}:{_narrowest_type(low, high)}"
        for name, low, high in zip(rows.NAMES[1:], lowest[1:], highest[1:], strict=True)
        if low or high
    ).encode()
    records = np.empty(len(rows), _record_type(heading))
    for name in records.dtype.names or ():
        records[name] = rows[name]
    return heading + b"\n" + records.tobytes()


def _narrowest_type(low: int, high: int) -> str:
    kind, bits = ("i", max(~low, high).bit_length() + 1) if low < 0 else ("u", high.bit_length())
    return f"{kind}{next(size for size in (1, 2, 4, 8) if bits <= 8 * size)}"


@lru_cache(maxsize=1024)
def _record_type(heading: bytes) -> np.dtype[np.void]:
    columns = (column.split(":") for column in heading.decode().split(","))
    return np.dtype([(name, f"<{kind}") for name, kind in columns])


def unpack_starts(packed: bytes) -> list[int]:
    return list(json.loads(packed or b"[]"))


def unpack_table(kind: type[AnyTable], starts: Sequence[int], slices: Sequence[bytes]) -> AnyTable:
    """A column that a slice does not name is zero."""
    if not slices:
        return kind.of()
    parts = [each.split(b"\n", 1) for each in slices]
    sizes = [len(rows) // _record_type(heading).itemsize for heading, rows in parts]
    table, first = kind.of(sum(sizes)), 0
    table.columns[0] = np.repeat(starts, sizes)
    # Neighbours mostly have the same types, and are quicker to read together.
    for heading, alike in groupby(parts, itemgetter(0)):
        records = np.frombuffer(b"".join(map(itemgetter(1), alike)), _record_type(heading))
        for name in records.dtype.names or ():
            table[name][first : first + len(records)] = records[name]
        first += len(records)
    return table


def pack_values(values: Values) -> dict[str, bytes]:
    """For the ledger. The tag tells them from any others, so that a check need not send them."""
    packed = json.dumps(values.names, ensure_ascii=False, separators=(",", ":")).encode()
    return {"values": packed, "values_tag": blake2b(packed, digest_size=8).hexdigest().encode()}


@lru_cache(maxsize=256)
def unpack_values(packed: bytes) -> Values:
    return Values(map(tuple, json.loads(packed or b"[]")))


def count_field(histogram: str, label: str) -> str:
    return f"count:{histogram}:{label}"


@lru_cache(maxsize=4096)
def offset_field(topic_id: str, partition: int) -> str:
    return f"offset:{topic_id}:{partition}"
