"""Moving campaigns out of format v1, which version 0.1.0 wrote.

The public hashes stay where they are. Decisions, their expiry list and early feedback have the
same bytes in both formats, so those keys are only renamed, however large they are. For that, each
segment becomes the value with the same number.
"""

import json
import zlib

import numpy as np

from schemas.campaign import SEGMENT
from worker.core.context import Values
from worker.core.table import CLICK_TOTALS, Columns, Pairs, Table
from worker.core.tally import Tally
from worker.store.connection import Connection, pairs
from worker.store.keys import (
    CAMPAIGN_KEYS,
    KEY_INDEX,
    campaign_key,
)
from worker.store.ledger import count_field, pack_values
from worker.store.scripts import Argument, Command, commands, packed
from worker.store.slices import pack_tables

_RECENT_FIELD = np.dtype(
    [("second", "<u4"), ("arm", "<u2"), ("segment", "u1"), ("holdout", "u1"), ("is_click", "u1")]
)
_RENAMED = ("decisions", "expiry", "early")
_DRAFTS = [f"campaign:draft:{part}" for part in ("shown", "clicks", "ledger", "recent", *_RENAMED)]


class _OldTable(Columns):
    DIMENSIONS = ("second", "arm", "segment", "holdout")
    MEASURES = CLICK_TOTALS

    def without_segments(self) -> Table:
        kept = {name: self[name] for name in self.NAMES if name != "segment"}
        return Table.of(len(self), **kept).summed()

    def as_pairs(self) -> Pairs:
        rows = self.where(self["segment"] > 0)
        kept = {name: rows[name] for name in ("arm", *CLICK_TOTALS)}
        return Pairs.of(len(rows), value=rows["segment"], other=rows["segment"], **kept)


def move(redis: Connection, name: str) -> None:
    """Into format v2. Each step can be repeated, also by several workers at once."""

    def old(*parts: str) -> list[str]:
        return [campaign_key(redis.namespace, name, part, "v1") for part in parts]

    campaign, ledger, recent = redis.call(
        "migrations/v1_freeze", old("campaign", "ledger", "recent", "frozen")
    )
    keys = [campaign_key(redis.namespace, name, part, "v2") for part in CAMPAIGN_KEYS]
    keys += old("frozen", *_RENAMED, "ledger", "recent", *_DRAFTS)
    converted = _converted(pairs(campaign), pairs(ledger), recent)
    redis.call("migrations/v1_move", keys, packed(converted))


def _converted(
    campaign: dict[bytes, bytes], ledger: dict[bytes, bytes], recent: list[bytes]
) -> list[Command]:
    timeline, days = (_table(ledger.pop(name, b"")) for name in (b"timeline", b"days"))
    seconds, segments = _recent(recent), json.loads(ledger.pop(b"segments", b"") or b"[]")
    tally = Tally(
        [],
        Values((SEGMENT, segment) for segment in segments),
        timeline=timeline.without_segments(),
        days=days.without_segments(),
        recent=[seconds.without_segments()],
        recent_pairs=[timeline.as_pairs(), seconds.as_pairs()],
    )
    tally.fold(int(ledger.get(b"written_at", 0)) // 1000)
    hashes: dict[str, dict[Argument, Argument]] = {
        "campaign": {f: value for f, value in campaign.items() if not f.startswith(b"arm:")},
        "ledger": {_ledger_field(field.decode()): value for field, value in ledger.items()},
        "tables": dict(pack_tables(tally).items()),
    }
    hashes["ledger"]["folded_at"] = tally.folded_at
    hashes["ledger"].update(pack_values(tally.values).items())
    return [
        command
        for key, fields in hashes.items()
        for command in commands("HSET", KEY_INDEX[key], fields.items())
    ]


def _ledger_field(old: str) -> str:
    match old.split(":"):
        case "count", outcome:
            return count_field("outcome", outcome)
        case "delay", bin_:
            return count_field("delay", bin_)
    return "baselines" if old == "notes" else old


def _table(packed: bytes) -> _OldTable:
    numbers = np.frombuffer(packed and zlib.decompress(packed), "<i8")
    columns = numbers.reshape(len(_OldTable.NAMES), -1)
    return _OldTable(dict(zip(_OldTable.NAMES, columns, strict=True)))


def _recent(fields_and_amounts: list[bytes]) -> _OldTable:
    fields = np.frombuffer(b"".join(fields_and_amounts[::2]), _RECENT_FIELD)
    amounts = np.array(list(map(int, fields_and_amounts[1::2])), np.int64)
    clicks = amounts * fields["is_click"]
    dimensions = {name: fields[name] for name in _OldTable.DIMENSIONS}
    return _OldTable.of(len(fields), **dimensions, shown=amounts - clicks, clicks=clicks)
