"""Moving a campaign's recent counts into its tables, and storing the slices that change."""

import json
import uuid
from itertools import chain

import numpy as np

from schemas.campaign import Campaign
from worker.core.periods import FOLDINGS
from worker.core.table import Columns, Pairs, Table
from worker.store import layout
from worker.store.connection import Connection
from worker.store.definitions import version_tag
from worker.store.keys import PLACE, campaign_key, campaign_keys
from worker.store.scripts import Argument, command
from worker.store.states import StoredState, read_states


def compact(redis: Connection, campaign: Campaign, state: StoredState | None = None) -> None:
    """Fold the recent counts, or those that `state` has read. Nothing happens if it is out of date.

    Only the slices that merge or gain rows are read and written.
    """
    state = state or read_states(redis, [campaign], ["totals", "counts", "recent"])[0]
    now, recent = state.written_at // 1000, Table.joined(*state.tally.recent)
    recent_pairs = Pairs.joined(*layout.unpack_viewers(state.recent_fields))
    changing = {
        name: folding.changing(np.array(state.starts[name], np.int64), recent, now)
        for name, folding in FOLDINGS.items()
    }
    changing["pairs"] = sorted(
        {*np.unique(recent_pairs["arm"]).tolist()} & {*state.starts["pairs"]}
    )

    key, commands = campaign_key(redis.namespace, campaign.name, "tables"), list[Argument]()
    for name, starts in changing.items():
        old = [layout.slice_field(name, start) for start in starts]
        slices = redis.command("HMGET", key, *old) if old else []
        if None in slices:
            # Another fold or a repair came first.
            return
        merged: Columns
        if name in FOLDINGS:
            rows = Table.joined(layout.unpack_table(Table, starts, slices), recent)
            merged = FOLDINGS[name].merge(rows, now)
        else:
            merged = Pairs.joined(layout.unpack_table(Pairs, starts, slices), recent_pairs).summed()
        new = layout.pack_table(name, merged, {*state.starts[name]}.difference(starts))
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
        2 * len(state.recent_fields),
        *chain(*((field, b"%d" % -int(amount)) for field, amount in state.recent_fields.items())),
        *commands,
    )
