"""The bytes and field names of a tally in Redis. The scripts get their constants from here."""

import json
import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from worker.core.changes import Changes, viewer_rows
from worker.core.context import Values
from worker.core.rules import Early
from worker.core.table import CLICK_TOTALS, TOTALS, Columns, Ints, Table
from worker.core.tally import Tally
from worker.store.keys import KEY_INDEX
from worker.store.slices import Slice

TABLES = ("timeline", "days", "cohorts", "pairs")
"""Those of a tally, as the tables hash has them: in a slice per period, or for pairs per arm."""

_CELL = np.dtype(
    {
        "names": ["measure", *Table.DIMENSIONS],
        "formats": ["u1", "<u4", "<u2", "u1", "u1", "<u2", "u1", "u1", "u1", "u1", "<u2"],
    }
)
pack_cell = struct.Struct(
    "<" + "".join(_CELL[n].char for n in range(1 + len(Table.DIMENSIONS)))
).pack
"""A field of the recent hash: the index of a measure, then each dimension."""
_ARM = 1 + Table.DIMENSIONS.index("arm")
# Nearly every viewer is another combination of values, and a field for each would be slow. So all
# the viewers of a transaction make one field of the recent hash: the letter for its type of number,
# the length of a row, and the rows. Its number tells how many transactions had these very rows.
_VIEWER_TYPES: dict[int, np.dtype[np.integer]] = {
    ord("v"): np.dtype("<i2"),
    ord("w"): np.dtype("<i8"),
}
UNFOLDED_VIEWERS = b"rows"
"""The field of the recent hash that counts their rows after the first, for an early fold."""
_MOST_CACHED_BYTES = 8000
_RECENT, _LEDGER = KEY_INDEX["recent"], KEY_INDEX["ledger"]


def pack_additions(changes: Changes, arms: Sequence[str]) -> list[bytes | str | int]:
    """For each number to add to: the index of its hash among the keys, its field and the amount."""
    flat: list[bytes | str | int] = []
    totals: dict[tuple[int, int], int] = {}
    # Large amounts go as text, since Lua would round them, or write 100000000 as 1e+8.
    for cell, amount in changes.cells.items():
        flat += _RECENT, pack_cell(*cell), amount if cell[0] < len(CLICK_TOTALS) else str(amount)
        if cell[0] < len(TOTALS):
            total = cell[0], cell[_ARM]
            totals[total] = totals.get(total, 0) + amount
    for (measure, arm), amount in totals.items():
        text_or_number = amount if measure < len(CLICK_TOTALS) else str(amount)
        flat += KEY_INDEX[TOTALS[measure]], arms[arm], text_or_number
    if changes.viewers:
        flat += _RECENT, _pack_viewers(changes.viewers), 1
        if more := len(changes.viewers) - 1:
            flat += _RECENT, UNFOLDED_VIEWERS, more
    for count, amount in changes.counts.items():
        flat += _LEDGER, count_field(*count), amount
    return flat


def _pack_viewers(viewers: Mapping[tuple[int, ...], int]) -> bytes:
    if max(map(abs, viewers.values())) >= 2**15:
        letter = ord("w")
    elif len(viewers) > 1:
        letter = ord("v")
    else:
        # The usual case with many campaigns, for which NumPy takes several times as long.
        [((kind, *rest), amount)] = viewers.items()
        length = len(rest) + 2
        return struct.pack(f"<cB{length}h", b"v", length, kind, amount, *rest)
    rows = viewer_rows(viewers)
    return bytes([letter, rows.shape[1]]) + rows.astype(_VIEWER_TYPES[letter]).tobytes()


def pack_early(early: Early) -> list[tuple[int | bytes, ...]]:
    """Scores and members. A member is a digest, and a byte for the kind."""
    return [
        (at, digest + bytes([kind]))
        for digest, kinds in early.items()
        for kind, at in kinds.items()
    ]


def unpack_early(members_and_scores: Sequence[bytes]) -> Early:
    early: Early = {}
    for member, score in zip(members_and_scores[::2], members_and_scores[1::2], strict=True):
        early.setdefault(member[:-1], {})[member[-1]] = int(float(score))
    return early


def unpack_cells(recent: Mapping[bytes, bytes]) -> Table:
    fields = [field for field in recent if field[0] < len(Table.MEASURES)]
    cells = structured_to_unstructured(np.frombuffer(b"".join(fields), _CELL), np.int64)
    return Table.from_cells(cells, [int(recent[field]) for field in fields])


def unpack_viewers(recent: Mapping[bytes, bytes]) -> list[Ints]:
    """Rows for `Pairs.of_viewers`, in an array for each length."""
    by_heading: dict[bytes, list[bytes]] = {}
    for field in recent:
        if field[0] in _VIEWER_TYPES:
            by_heading.setdefault(field[:2], []).append(field)
    found = []
    for (letter, length), fields in ((tuple(h), fields) for h, fields in by_heading.items()):
        packed, number = b"".join([field[2:] for field in fields]), _VIEWER_TYPES[letter]
        rows = np.frombuffer(packed, number).reshape(-1, length).astype(np.int64)
        sizes = [(len(field) - 2) // (number.itemsize * length) for field in fields]
        rows[:, 1] *= np.repeat([int(recent[field]) for field in fields], sizes)
        found.append(rows)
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


def pack_table(name: str, table: Columns) -> dict[str, bytes]:
    """The fields for its slices, and the list of starts."""
    parts = table.split()
    fields = {
        slice_field(name, start): Slice.of(start, rows).pack() for start, rows in parts.items()
    }
    return fields | {name: pack_starts(parts)}


def pack_starts(starts: Iterable[int]) -> bytes:
    return json.dumps(sorted(starts), separators=(",", ":")).encode()


def unpack_starts(packed: bytes | None) -> list[int]:
    return list(json.loads(packed or b"[]"))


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
