"""Reading a campaign's state at one instant, and storing it again once it is folded."""

import json
import uuid
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, get_args

import numpy as np

from schemas.campaign import Campaign, Offsets
from worker.core.periods import FOLDINGS
from worker.core.state import State
from worker.core.table import MEASURES, Table
from worker.core.tally import Part, Tally
from worker.store import layout
from worker.store.connection import Call, Connection, pairs
from worker.store.definitions import version_tag
from worker.store.keys import PLACE, campaign_key, campaign_keys
from worker.store.scripts import Argument, command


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
    recent_fields: Sequence[bytes] = ()
    starts: dict[str, list[int]] = field(default_factory=dict)
    """Per table, the starts of its stored periods. They come with the part `recent`."""


def read_states(
    redis: Connection, campaigns: Sequence[Campaign], parts: Sequence[Part] = get_args(Part)
) -> list[StoredState]:
    """All that is not in the tally comes with its part `counts`."""
    calls = [Call("state", campaign_keys(redis.namespace, c.name), parts) for c in campaigns]
    replies = redis.call_all(calls)
    return [_state(campaign, *reply) for campaign, reply in zip(campaigns, replies, strict=True)]


def _state(
    campaign: Campaign,
    now: int,
    remembered: int,
    totals: list[Any],
    flat_ledger: list[bytes],
    recent: list[bytes],
    *tables: list[bytes],
) -> StoredState:
    ledger = {name.decode(): value for name, value in pairs(flat_ledger).items()}
    starts = [layout.unpack_starts(table[0]) for table in tables]
    folded = map(layout.unpack_table, starts, (table[1:] for table in tables))
    timeline, days, seconds = (
        _of_known_arms(table, campaign) for table in (*folded, layout.unpack_cells(recent))
    )
    tally = Tally(
        campaign.arms,
        layout.unpack_segments(ledger.get("segments", b"")).names,
        {
            measure: Counter({arm.decode(): int(n) for arm, n in pairs(flat).items()})
            for measure, flat in zip(MEASURES, totals, strict=True)
        },
        timeline=timeline,
        days=days,
        recent=[seconds],
        read_to=int(ledger.get("read_to", 0)),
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
        starts=dict(zip(FOLDINGS, starts, strict=True)),
    )
    for name, value in ledger.items():
        match name.split(":"):
            case "count", histogram, label:
                tally.counts[histogram, label] = int(value)
            case "offset", topic_id, partition:
                state.applied[topic_id][int(partition)] = int(value)
    return state


def _of_known_arms(table: Table, campaign: Campaign) -> Table:
    """An arm may have been added since the definition was read."""
    if len(table) and table["arm"].max() >= len(campaign.arms):
        return table.where(table["arm"] < len(campaign.arms))
    return table


def read_totals(redis: Connection, campaigns: Sequence[Campaign]) -> list[dict[str, int]]:
    """Each measure over all arms: cheap enough for a thousand campaigns at a time."""
    keys = [campaign_key(redis.namespace, c.name, m) for c in campaigns for m in MEASURES]
    replies = iter(redis.command_all([("HVALS", key) for key in keys]))
    return [{m: sum(map(int, next(replies))) for m in MEASURES} for _ in campaigns]


def compact(redis: Connection, campaign: Campaign, state: StoredState | None = None) -> None:
    """Fold the recent counts, or those that `state` has read. Nothing happens if it is out of date.

    Only the periods that merge or gain rows are read and written.
    """
    state = state or read_states(redis, [campaign], ["totals", "counts", "recent"])[0]
    tables, now = campaign_key(redis.namespace, campaign.name, "tables"), state.written_at // 1000
    recent, commands = Table.joined(*state.tally.recent), list[Argument]()
    for name, folding in FOLDINGS.items():
        changing = folding.changing(np.array(state.starts[name], np.int64), recent, now)
        old = [layout.period_field(name, start) for start in changing]
        periods = redis.command("HMGET", tables, *old) if old else []
        if None in periods:
            # Another fold or a repair came first.
            return
        merged = folding.merge(Table.joined(layout.unpack_table(changing, periods), recent), now)
        new = layout.pack_table(name, merged, {*state.starts[name]}.difference(changing))
        commands += command("HSET", PLACE["tables"], list(chain(*new.items())))
        commands += command("HDEL", PLACE["tables"], [field for field in old if field not in new])
    state.move_baselines()
    redis.call(
        "fold",
        campaign_keys(redis.namespace, campaign.name),
        version_tag(campaign),
        state.fold_id,
        uuid.uuid4().hex,
        json.dumps(state.baselines, separators=(",", ":")),
        len(state.recent_fields),
        *state.recent_fields,
        *commands,
    )
