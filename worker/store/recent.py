"""New counts, as workers add them to the recent hash and as a fold reads them back."""

import struct
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from worker.core.changes import Changes, viewer_rows
from worker.core.table import CLICK_TOTALS, TOTALS, Ints, Table
from worker.store.keys import KEY_INDEX
from worker.store.ledger import count_field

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
