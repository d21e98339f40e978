"""Reading a campaign's state at one instant, and storing it again once it is folded."""

import json
import uuid
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from schemas.campaign import Campaign, Offsets
from worker.core.state import State
from worker.core.table import MEASURES
from worker.core.tally import Part, Tally
from worker.store import layout
from worker.store.connection import Call, Connection, pairs
from worker.store.definitions import version_tag
from worker.store.keys import campaign_key, campaign_keys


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
    *packed: bytes,
) -> StoredState:
    ledger = {name.decode(): value for name, value in pairs(flat_ledger).items()}
    # An arm may have been added since the definition was read.
    timeline, days, seconds = (
        table.where(table["arm"] < len(campaign.arms)) if len(table) else table
        for table in (*map(layout.unpack_table, packed), layout.unpack_cells(recent))
    )
    tally = Tally(
        campaign.arms,
        layout.unpack_segments(ledger.get("segments", b"")),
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
    )
    for name, value in ledger.items():
        match name.split(":"):
            case "count", histogram, label:
                tally.counts[histogram, label] = int(value)
            case "offset", topic_id, partition:
                state.applied[topic_id][int(partition)] = int(value)
    return state


def read_totals(redis: Connection, campaigns: Sequence[Campaign]) -> list[dict[str, int]]:
    """Each measure over all arms: cheap enough for a thousand campaigns at a time."""
    keys = [campaign_key(redis.namespace, c.name, m) for c in campaigns for m in MEASURES]
    replies = iter(redis.command_all([("HVALS", key) for key in keys]))
    return [{m: sum(map(int, next(replies))) for m in MEASURES} for _ in campaigns]


def compact(redis: Connection, campaign: Campaign, state: StoredState) -> None:
    """Fold the recent counts that `state` has read. Nothing happens if it is out of date."""
    folded = state.as_last_written()
    state.move_baselines()
    redis.call(
        "fold",
        campaign_keys(redis.namespace, campaign.name),
        version_tag(campaign),
        state.fold_id,
        uuid.uuid4().hex,
        layout.pack_table(folded.timeline),
        layout.pack_table(folded.days),
        json.dumps(state.baselines, separators=(",", ":")),
        *state.recent_fields,
    )
