"""Moving a campaign's recent counts into its tables, and storing the slices that change."""

import json
import uuid
from itertools import chain

import numpy as np

from schemas.campaign import Campaign
from worker.core.periods import FOLDINGS
from worker.core.table import Columns, Pairs, Table
from worker.core.tally import SHED_TABLES
from worker.store import layout
from worker.store.connection import Connection
from worker.store.definitions import version_tag
from worker.store.keys import PLACE, campaign_key, campaign_keys
from worker.store.scripts import MOST_IDS_PER_CALL, Argument, command
from worker.store.states import StoredState, read_states


def compact(redis: Connection, campaign: Campaign, state: StoredState | None = None) -> None:
    """Fold the recent counts, or those that `state` has read. Nothing happens if it is out of date.

    Only the slices that merge or gain rows are read and written. What `Tally.fold` sheds of the
    removed arms is deleted.
    """
    state = state or read_states(redis, [campaign], ["totals", "counts", "recent"])[0]
    tally = state.tally
    now, recent = state.fold_second, Table.joined(*tally.recent)
    recent_pairs = Pairs.joined(*layout.unpack_viewers(state.recent_fields))
    changing = {
        name: folding.changing(np.array(state.starts[name], np.int64), recent, now)
        for name, folding in FOLDINGS.items()
    }
    changing["pairs"] = sorted(
        {*np.unique(recent_pairs["arm"]).tolist(), *tally.removed} & {*state.starts["pairs"]}
    )
    if tally.removed:
        changing["cohorts"] = state.starts["cohorts"]

    key, commands = campaign_key(redis.namespace, campaign.name, "tables"), list[Argument]()
    for name, starts in changing.items():
        old = [layout.slice_field(name, start) for start in starts]
        # The pairs of a removed arm are deleted unread.
        read = [start for start in starts if name != "pairs" or start not in tally.removed]
        fields = [layout.slice_field(name, start) for start in read]
        slices = redis.command("HMGET", key, *fields) if fields else []
        if None in slices:
            # Another fold or a repair came first.
            return
        merged: Columns
        if name in FOLDINGS:
            rows = Table.joined(layout.unpack_table(Table, read, slices), recent)
            merged = FOLDINGS[name].merge(rows, now)
        else:
            merged = Pairs.joined(layout.unpack_table(Pairs, read, slices), recent_pairs).summed()
        if name in SHED_TABLES:
            merged = tally.kept_rows(merged)
        new = layout.pack_table(name, merged, {*state.starts[name]}.difference(starts))
        commands += command("HSET", PLACE["tables"], list(chain(*new.items())))
        commands += command("HDEL", PLACE["tables"], [field for field in old if field not in new])
    delays = [layout.count_field(*count) for count in tally.delays_of_removed()]
    for first in range(0, len(delays), MOST_IDS_PER_CALL):
        commands += command("HDEL", PLACE["ledger"], delays[first : first + MOST_IDS_PER_CALL])
    state.move_baselines()
    redis.call(
        "fold",
        campaign_keys(redis.namespace, campaign.name),
        version_tag(campaign),
        state.fold_id,
        uuid.uuid4().hex,
        json.dumps(state.baselines, separators=(",", ":")),
        now,
        2 * len(state.recent_fields),
        *chain(*((field, b"%d" % -int(amount)) for field, amount in state.recent_fields.items())),
        *commands,
    )
