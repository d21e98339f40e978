"""Reading a campaign's state at one instant."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, get_args

from schemas.campaign import Campaign, Offsets
from schemas.errors import UnavailableError
from worker.core.state import State
from worker.core.table import CLICK_TOTALS, TOTALS, AnyTable, Pairs, Table
from worker.core.tally import Part, Tally
from worker.store import layout
from worker.store.connection import Call, Connection, pairs
from worker.store.keys import campaign_key, campaign_keys

_MOST_TRIES = 20


@dataclass
class StoredState(State):
    """With what a repair or a fold needs to know."""

    exists: bool = False
    """False if Redis has no counts for the campaign, not even zeros."""
    checkpoint: Offsets | None = None
    """Every decision and feedback record before these offsets is in the tally."""
    applied: dict[str, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))
    """Per topic id and partition, the last offset that was counted."""
    fold_id: bytes = b""
    recent_fields: dict[bytes, bytes] = field(default_factory=dict)
    starts: dict[str, list[int]] = field(default_factory=dict)
    """Per table, the starts of its stored slices. They come with the part `recent`."""

    @property
    def fold_second(self) -> int:
        """The time of the latest show, unless the tables have been folded further already.

        Only newer shows are to make old periods longer. The last write is no guide to that, since
        a restart of Redis, a late click and an impression that gets no ad all write.
        """
        recent = (int(rows["second"].max(initial=0)) for rows in self.tally.recent)
        return max([self.tally.folded_at, *self.starts.get("timeline", ()), *recent])

    def as_last_written(self) -> Tally:
        return self.tally.as_of(self.fold_second)


def read_states(
    redis: Connection, campaigns: Sequence[Campaign], parts: Sequence[Part] = get_args(Part)
) -> list[StoredState]:
    """All that is not in the tally comes with its part `counts`."""
    return _read(redis, campaigns, parts, with_removed=True)


def read_for_fits(
    redis: Connection, campaigns: Sequence[Campaign], parts: Sequence[Part]
) -> list[StoredState]:
    """Each tally is as `Tally.without_removed` gives it, and fetches only the totals of that."""
    states = _read(redis, campaigns, parts, with_removed=False)
    for state in states:
        state.tally = state.tally.without_removed()
    return states


def _read(
    redis: Connection, campaigns: Sequence[Campaign], parts: Sequence[Part], with_removed: bool
) -> list[StoredState]:
    calls = []
    for campaign in campaigns:
        only = ["", *campaign.kept_arms] if campaign.removed and not with_removed else []
        calls.append(Call("state", campaign_keys(redis.namespace, campaign.name), [*parts, *only]))
    replies = redis.call_all(calls)
    if "pairs" in parts:
        replies = list(map(partial(_with_all_pairs, redis), campaigns, calls, replies))
    return [
        _state(campaign, "pairs" in parts, *reply)
        for campaign, reply in zip(campaigns, replies, strict=True)
    ]


def _with_all_pairs(
    redis: Connection, campaign: Campaign, call: Call, reply: list[Any]
) -> list[Any]:
    """Fetch the slices that the script left out. Only a fold or a repair can change them."""
    ledger, tables = (campaign_key(redis.namespace, campaign.name, k) for k in ("ledger", "tables"))
    for _ in range(_MOST_TRIES):
        _, _, _, flat_ledger, *_, (starts, *slices) = reply
        step = len(slices)
        fields = [layout.slice_field("pairs", arm) for arm in layout.unpack_starts(starts)[step:]]
        if not fields:
            return reply
        for first in range(0, len(fields), step):
            slices += redis.command("HMGET", tables, *fields[first : first + step])
        fold_id = redis.command("HGET", ledger, "fold")
        if None not in slices and fold_id == pairs(flat_ledger).get(b"fold"):
            return [*reply[:-1], [starts, *slices]]
        [reply] = redis.call_all([call])
    raise UnavailableError("the counts by attribute are folded faster than they can be read")


def _state(
    campaign: Campaign,
    with_pairs: bool,
    now: int,
    remembered: int,
    totals: list[Any],
    flat_ledger: list[bytes],
    flat_recent: list[bytes],
    *tables: list[bytes],
) -> StoredState:
    ledger = {name.decode(): value for name, value in pairs(flat_ledger).items()}
    recent, arms = pairs(flat_recent), len(campaign.arms)
    starts = [layout.unpack_starts(table[0]) for table in tables]
    timeline, days, cohorts, folded_pairs = zip(
        starts, (table[1:] for table in tables), strict=True
    )
    recent_pairs = layout.unpack_viewers(recent) if with_pairs else []
    tally = Tally(
        campaign.arms,
        layout.unpack_values(ledger.get("values", b"")),
        {
            measure: Counter({arm.decode(): int(n) for arm, n in pairs(flat).items()})
            for measure, flat in zip(TOTALS, totals, strict=True)
        },
        timeline=_of_known_arms(layout.unpack_table(Table, *timeline), arms),
        days=_of_known_arms(layout.unpack_table(Table, *days), arms),
        cohorts=_of_known_arms(layout.unpack_table(Table, *cohorts), arms),
        recent=[_of_known_arms(layout.unpack_cells(recent), arms)],
        pairs=_of_known_arms(layout.unpack_table(Pairs, *folded_pairs), arms),
        recent_pairs=[_of_known_arms(each, arms) for each in recent_pairs],
        folded_at=int(ledger.get("folded_at", 0)),
        read_to=int(ledger.get("read_to", 0)),
        removed=campaign.removed_numbers,
    )
    state = StoredState(
        tally,
        now,
        written_at=int(ledger.get("written_at", 0)),
        remembered=remembered,
        forgotten_through=int(ledger.get("forgotten_through", 0)),
        incomplete="incomplete" in ledger,
        baselines=json.loads(ledger.get("baselines", b"[{},{}]")),
        exists="server" in ledger,
        checkpoint=json.loads(ledger.get("checkpoint", b"null")),
        fold_id=ledger.get("fold", b""),
        recent_fields=recent,
        starts=dict(zip(layout.TABLES, starts, strict=True)),
    )
    for name, value in ledger.items():
        match name.split(":"):
            case "count", histogram, label:
                tally.counts[histogram, label] = int(value)
            case "offset", topic_id, partition:
                state.applied[topic_id][int(partition)] = int(value)
    return state


def _of_known_arms(table: AnyTable, arms: int) -> AnyTable:
    """An arm may have been added since the definition was read."""
    if not len(table):
        return table
    known = table["arm"] < arms
    if "rival" in table:
        known &= table["rival"] <= arms
    return table if known.all() else table.where(known)


def read_totals(redis: Connection, campaigns: Sequence[Campaign]) -> list[dict[str, int]]:
    """Shows and clicks over all arms: cheap enough for a thousand campaigns at a time."""
    keys = [campaign_key(redis.namespace, c.name, m) for c in campaigns for m in CLICK_TOTALS]
    replies = iter(redis.command_all([("HVALS", key) for key in keys]))
    return [{m: sum(map(int, next(replies))) for m in CLICK_TOTALS} for _ in campaigns]
