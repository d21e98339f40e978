"""Putting forgotten decisions back into Redis, while their dead letters are sent back."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice

from msgspec.structs import replace

from schemas.campaign import Campaign
from worker.core.model import Decision
from worker.kafka.admin import Admin
from worker.kafka.topics import Layout
from worker.replay.forgotten import Wanted, as_counted, looking_up
from worker.replay.join import Join, OnProgress
from worker.store.connection import Connection
from worker.store.decisions import recall, revive
from worker.store.scripts import MOST_IDS_PER_CALL
from worker.store.states import read_states

# Time enough to send the letters back. Forgetting goes on once feedback is read past it.
_REMEMBER_MS = 300_000


@contextmanager
def reviving(
    redis: Connection,
    admin: Admin,
    layout: Layout,
    campaigns: Collection[Campaign],
    wanted: Wanted,
    on_progress: OnProgress | None = None,
) -> Iterator[dict[str, set[bytes]]]:
    """Per campaign, the digests whose decisions Redis now has. One in repair is left out."""
    found = {}
    if campaigns:
        with looking_up(admin, layout, campaigns, wanted, on_progress) as join:
            for campaign in campaigns:
                if (digests := _revive(redis, join, campaign)) is not None:
                    found[campaign.name] = digests
    yield found
    # The letters are on the topic, so forgetting need wait only until they are read.
    for campaign in campaigns:
        revive(redis, campaign, keep_ms=0)


def _revive(redis: Connection, join: Join, campaign: Campaign) -> set[bytes] | None:
    # Forgetting is stopped first, so that what the state says it remembers stays true.
    if not revive(redis, campaign, _REMEMBER_MS):
        return None
    found, may_lack_orders = set[bytes](), True
    # A worker may read a conversion after the state is read and before its decision is back. The
    # retried click must find that order too, so this goes round until nothing is missing.
    while may_lack_orders:
        [state] = read_states(redis, [campaign], ["counts"])
        decisions, may_lack_orders = as_counted(redis, join, campaign, state), False
        while some := dict(islice(decisions, MOST_IDS_PER_CALL)):
            recalled = zip(some, recall(redis, campaign.name, list(some)), strict=True)
            known = {digest: each for digest, each in recalled if each}
            missing = {
                digest: whole
                for digest, each in some.items()
                if state.has_forgotten(each) and (whole := _completed(known.get(digest), each))
            }
            if not revive(redis, campaign, _REMEMBER_MS, missing, replacing=known):
                return None
            found.update(some)
            may_lack_orders |= any(each.show.conversion_window for each in missing.values())
    return found


def _completed(known: Decision | None, recounted: Decision) -> Decision | None:
    """What to store in place of the decision that Redis has. None if that lacks nothing."""
    if not known:
        return recounted
    if known.identity != recounted.identity or known.lingers or known.orders == recounted.orders:
        return None
    return replace(known, orders=recounted.orders)
