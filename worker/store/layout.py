"""The bytes and field names of a tally in Redis. The scripts get their constants from here."""

import json
import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import groupby
from operator import itemgetter

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from worker.core.context import Values
from worker.core.rules import Early
from worker.core.table import CLICK_TOTALS, TOTALS, AnyTable, Columns, Pairs, Table
from worker.core.tally import Changes, Tally, viewer_rows
from worker.store.keys import PLACE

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
_RECENT, _LEDGER = PLACE["recent"], PLACE["ledger"]


def pack_additions(changes: Changes, arms: Sequence[str]) -> list[bytes | str | int]:
    """For each number to add to: the place of its hash among the keys, its field and the amount."""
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
        flat += PLACE[TOTALS[measure]], arms[arm], text_or_number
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


def unpack_viewers(recent: Mapping[bytes, bytes]) -> list[Pairs]:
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
    held = [name for name in rows.NAMES[1:] if name in rows]
    ranges = ((name, int(rows[name].min()), int(rows[name].max())) for name in held)
    heading = ",".join(
        f"{name}:{_narrowest_type(low, high)}" for name, low, high in ranges if low or high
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
    table, first = kind({kind.NAMES[0]: np.repeat(starts, sizes)}), 0
    # Neighbours mostly have the same types, and are quicker to read together.
    for heading, alike in groupby(parts, itemgetter(0)):
        records = np.frombuffer(b"".join(map(itemgetter(1), alike)), _record_type(heading))
        for name in records.dtype.names or ():
            table.columns.setdefault(name, table[name])[first : first + len(records)] = records[
                name
            ]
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
