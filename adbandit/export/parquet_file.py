"""An export as Parquet."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from adbandit.export.columns import CONTEXT_PREFIX, Export
from worker.replay.shown import ShownAd

# A row group is built in memory, so it ends at either of these sizes.
_GROUP_ROWS = 20_000
_GROUP_ELIGIBLE_BYTES = 4_000_000
_TIME = pa.timestamp("ms", "UTC")
# Eighteen digits hold the most that one ad can earn: a hundred orders of a billion each.
_MONEY = pa.decimal128(18, 6)


def write_parquet(file: BinaryIO, export: Export, nested: bool = False) -> None:
    arms = pa.array(export.arms, pa.string())

    def table(ads: list[ShownAd]) -> pa.Table:
        flat = _table(export, arms, ads)
        return _nested(flat) if nested else flat

    empty = table([])
    schema, leaves = empty.schema, empty.flatten().column_names
    with pq.ParquetWriter(
        file,
        schema,
        compression="zstd",
        # Readers then give the eligible ads as plain text, and not as indices into a dictionary.
        store_schema=False,
        # The least and greatest name in the lists would be most of the work, and help no query.
        write_statistics=[name for name in leaves if name != "eligible_arms"],
    ) as writer:
        for group in _groups(export.ads):
            writer.write_table(table(group))
            group.clear()


def _groups(ads: Iterable[ShownAd]) -> Iterator[list[ShownAd]]:
    group, size = [], 0
    for ad in ads:
        group.append(ad)
        size += len(ad.eligible or b"")
        if len(group) == _GROUP_ROWS or size > _GROUP_ELIGIBLE_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _table(export: Export, arms: pa.Array, ads: list[ShownAd]) -> pa.Table:
    fields = dict(zip(ShownAd._fields, zip(*ads, strict=True), strict=False))

    def column(name: str, type_: pa.DataType) -> pa.Array:
        return pa.array(fields.get(name, ()), type_)

    viewers = fields.get("viewer", ())
    clicked_at = column("clicked_at", _TIME)
    columns = [
        column("time", _TIME),
        column("impression_id", pa.string()),
        column("slot", pa.int32()),
        column("arm", pa.string()),
        column("probability", pa.float64()),
        _lists(arms, fields.get("eligible", ())),
        column("policy", pa.string()),
        *(pa.array([v.get(name) for v in viewers], pa.string()) for name in export.attributes),
        column("holdout", pa.bool_()),
        clicked_at.is_valid(),
        clicked_at,
        column("conversions", pa.int32()),
        # A decimal is held as the whole number of its last place, which here is millionths.
        column("revenue", pa.int64()).cast(pa.decimal128(19, 0)).view(_MONEY),
        column("window_open", pa.bool_()),
    ]
    return pa.table(columns, export.columns)


def _nested(table: pa.Table) -> pa.Table:
    """With the attributes in one struct column, and with names that BigQuery takes."""
    columns = [name for name in table.column_names if name.startswith(CONTEXT_PREFIX)]
    if not columns:
        return table
    names: list[str] = []
    for column in columns:
        name = re.sub(r"^(?=\d)|\W", "_", column.removeprefix(CONTEXT_PREFIX))
        # BigQuery does not tell capital letters from small ones.
        while name.casefold() in map(str.casefold, names):
            name += "_"
        names.append(name)
    context = pa.StructArray.from_arrays([table[name].combine_chunks() for name in columns], names)
    place = table.column_names.index(columns[0])
    return table.drop_columns(columns).add_column(place, "context", context)


def _lists(arms: pa.Array, eligible: Sequence[bytes | None]) -> pa.Array:
    numbers = np.frombuffer(b"".join(filter(None, eligible)), np.uint16)
    lengths = np.array([0, *(len(each or b"") for each in eligible)]) // numbers.itemsize
    names = pa.DictionaryArray.from_arrays(numbers, arms)
    offsets = pa.array(lengths.cumsum(), pa.int32())
    return pa.ListArray.from_arrays(offsets, names, mask=pa.array(lengths[1:] == 0))
