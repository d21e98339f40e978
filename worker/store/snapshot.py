"""A campaign's sums at one instant, and their packed form in Redis."""

import json
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from schemas.campaign import Campaign, Offsets
from worker.store.connection import Call, Connection, pairs
from worker.store.keys import campaign_keys
from worker.store.packing import RECENT_FIELD

Table = NDArray[np.int64]
"""Rows of start second, arm, segment, holdout, shown and clicks."""

CLICK_OUTCOMES = ("credited", "duplicate", "late", "unmatched")
OUTCOMES = (*CLICK_OUTCOMES, "skipped", "not_shown", "stale", "no_arm")
# These only help to find a sender's mistake. They are no part of the counts that an audit checks.
HINTS = ("repeated", "after_grace", "time_replaced")


def pack_table(table: Table) -> bytes:
    # By column, like values stand together and compress about twice as well.
    return zlib.compress(table.T.astype("<i8").tobytes(), 1)


def _unpack_table(packed: bytes | None) -> Table:
    return np.frombuffer(zlib.decompress(packed) if packed else b"", "<i8").reshape(6, -1).T


@dataclass(frozen=True)
class Snapshot:
    now: int
    shown: dict[str, int]
    clicks: dict[str, int]
    recent_fields: list[bytes]
    """Field, value, field, value… of the seconds that are not yet folded."""
    ledger: dict[bytes, bytes]
    remembered: int

    @cached_property
    def recent(self) -> Table:
        fields = np.frombuffer(b"".join(self.recent_fields[::2]), RECENT_FIELD)
        amounts = np.array(list(map(int, self.recent_fields[1::2])), np.int64)
        clicks = amounts * fields["is_click"]
        keys = [fields[name] for name in ("second", "arm", "segment", "holdout")]
        return np.array([*keys, amounts - clicks, clicks], np.int64).T

    @cached_property
    def timeline(self) -> Table:
        return np.concatenate([_unpack_table(self.ledger.get(b"timeline")), self.recent])

    @property
    def days(self) -> Table:
        return np.concatenate([_unpack_table(self.ledger.get(b"days")), self.recent])

    @property
    def outcomes(self) -> Counter[str]:
        return Counter(self._numbered(b"count:"))

    @property
    def delays(self) -> Counter[int]:
        return Counter({int(bin_): n for bin_, n in self._numbered(b"delay:").items()})

    @property
    def segments(self) -> list[str]:
        """Segment number n is at index n − 1."""
        return list(json.loads(self.ledger.get(b"segments", b"[]")))

    @property
    def checkpoint(self) -> Offsets | None:
        """Every decision and feedback record before these offsets is in the sums."""
        text = self.ledger.get(b"checkpoint")
        return json.loads(text) if text else None

    @property
    def incomplete(self) -> bool:
        return b"incomplete" in self.ledger

    def time(self, field: str) -> int:
        """`written_at`, `read_to` or `forgotten_through`, in epoch milliseconds."""
        return int(self.ledger.get(field.encode(), 0))

    def applied(self, topic_id: str) -> dict[int, int]:
        """Partition → the last offset that was applied."""
        return {int(p): n for p, n in self._numbered(f"offset:{topic_id}:".encode()).items()}

    def _numbered(self, prefix: bytes) -> dict[str, int]:
        return {
            field.removeprefix(prefix).decode(): int(value)
            for field, value in self.ledger.items()
            if field.startswith(prefix)
        }


def read_snapshots(
    redis: Connection, campaigns: Sequence[Campaign], fields: Sequence[str] = ()
) -> list[Snapshot]:
    """With `fields`, only those of the ledger are read."""
    calls = [Call("snapshot", campaign_keys(redis.namespace, c.name), fields) for c in campaigns]
    return [_snapshot(*reply) for reply in redis.call_all(calls)]


def _snapshot(now: int, shown: Any, clicks: Any, recent: Any, ledger: Any, size: int) -> Snapshot:
    def counts(flat: list[bytes]) -> dict[str, int]:
        return {arm.decode(): int(count) for arm, count in pairs(flat).items()}

    return Snapshot(now, counts(shown), counts(clicks), recent, pairs(ledger), size)


def read_totals(redis: Connection, campaigns: Sequence[Campaign]) -> list[tuple[int, int]]:
    """Shown and clicks over all arms: cheap enough for a thousand campaigns at a time."""
    keys = [campaign_keys(redis.namespace, campaign.name) for campaign in campaigns]
    replies = redis.command_all([("HVALS", key) for k in keys for key in (k.shown, k.clicks)])
    totals = [sum(map(int, values)) for values in replies]
    return list(zip(totals[::2], totals[1::2], strict=True))
