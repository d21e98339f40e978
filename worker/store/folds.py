"""Moving a campaign's recent counts into its tables, and storing the slices that change."""

import json
import uuid
from contextlib import suppress
from functools import partial

from schemas.campaign import Campaign
from worker.core.table import Table
from worker.store.connection import Connection
from worker.store.definitions import version_tag
from worker.store.keys import KEY_INDEX, campaign_key, campaign_keys, folding_key
from worker.store.ledger import count_field
from worker.store.merging import Merger
from worker.store.recent import unpack_viewers
from worker.store.scripts import commands, packed
from worker.store.states import StoredState, read_for_fold
from worker.store.tables import OvertakenError, in_writes, read_slices


def compact(redis: Connection, campaign: Campaign, state: StoredState | None = None) -> bool:
    """Fold the recent counts, or those that `state` has read. Nothing happens if it is out of date.

    Returns whether there were more of them than one fold takes. What `Tally.fold` sheds of the
    removed arms is deleted.
    """
    state = state or read_for_fold(redis, campaign)
    with suppress(OvertakenError):
        _fold(redis, campaign, state)
    return state.has_more_recent


def _fold(redis: Connection, campaign: Campaign, state: StoredState) -> None:
    namespace, name, tally = redis.namespace, campaign.name, state.tally
    fold_id, now, folding = uuid.uuid4().hex, state.fold_second, folding_key(namespace, name)
    read = partial(read_slices, redis, campaign_key(namespace, name, "tables"))
    merger = Merger(read, dict(state.starts), tally)
    viewers = unpack_viewers(state.recent_fields)
    # A large fold sets its slices aside as it goes, so that they still take effect in one step.
    set_aside: list[str] = []
    for fields, is_last in in_writes(merger.fields(Table.joined(*tally.recent), viewers, now)):
        if not is_last:
            if not redis.call("set_aside", [folding], fold_id, len(set_aside), packed(fields)):
                raise OvertakenError
            set_aside += (field for field, _ in fields)

    delays = [count_field(*count) for count in tally.delays_of_removed()]
    writes = commands("HSET", KEY_INDEX["tables"], fields)
    writes += commands("HDEL", KEY_INDEX["tables"], zip(merger.emptied))
    writes += commands("HDEL", KEY_INDEX["ledger"], zip(delays))
    state.move_baselines()
    redis.call(
        "fold",
        [*campaign_keys(namespace, name), folding],
        version_tag(campaign),
        state.fold_id,
        fold_id,
        json.dumps(state.baselines, separators=(",", ":")),
        now,
        packed(
            [list(state.recent_fields), [b"%d" % -int(n) for n in state.recent_fields.values()]]
        ),
        packed(set_aside),
        packed(writes),
    )
