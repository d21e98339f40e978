"""Restoring campaigns from the topics: behind a fence, into a draft, then in one step."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from schemas.campaign import Campaign
from schemas.errors import UnavailableError, UserError
from worker.kafka.admin import Admin
from worker.kafka.topics import find_layout
from worker.replay.coverage import Retained, needed_from
from worker.replay.join import Join, OnProgress
from worker.replay.rewrite import Plan, Rewritten, read_horizon, rewrite
from worker.store import v1
from worker.store.connection import Connection
from worker.store.definitions import Definitions
from worker.store.draft import Draft, fence_owner
from worker.store.presence import Presence, redis_now
from worker.store.states import read_states

log = logging.getLogger(__name__)

_WORKERS_PATIENCE_SECONDS = 60


def catch_up(redis: Connection, admin: Admin, campaigns: Sequence[Campaign], owner: str) -> int:
    """Add what Redis may have lost to each campaign that no one else is repairing."""
    beats, repair = Presence(redis).read(), _Repair(redis, admin, recount_all=False)
    retained, claimed, refusal = Retained(admin, repair.layout), [], None
    for campaign in campaigns:
        holder = fence_owner(redis, campaign.name)
        try:
            if holder == owner or not beats.is_alive(holder):
                repair.plan(campaign, retained)
                if repair.claim(campaign, owner, holder):
                    claimed.append(campaign)
        except UserError as error:
            refusal = error
    if claimed:
        with Join(admin.settings, repair.layout, claimed) as join:
            results = repair.finish(join, claimed, owner)
        log.info(
            "Checked %d campaigns against the topics: added %d decisions, %d feedback records",
            len(results),
            sum(result.decisions for result in results),
            sum(result.feedback for result in results),
        )
    if refusal:
        raise refusal
    return len(claimed)


def rebuild(
    redis: Connection,
    admin: Admin,
    campaigns: Sequence[Campaign],
    accept_loss: bool = False,
    on_progress: OnProgress | None = None,
) -> list[Rewritten]:
    """Recount from the start if Kafka has it all, else add the topics' tail to what Redis has."""
    repair = _Repair(redis, admin, recount_all=True, accept_loss=accept_loss)
    layout, retained = repair.layout, Retained(admin, repair.layout)
    plans = [repair.plan(campaign, retained) for campaign in campaigns]
    with Join(admin.settings, layout, campaigns) as join, _alive(Presence(redis)) as owner:
        # Most of the reading is done before the fence, so that workers wait as little as can be.
        ends = admin.readable_ends(layout.decisions, layout.feedback)
        join.read(retained.earliest(plan.needed for plan in plans), ends, on_progress)
        for campaign in campaigns:
            while not repair.claim(campaign, owner, fence_owner(redis, campaign.name)):
                pass
        return repair.finish(join, campaigns, owner)


class _Repair:
    def __init__(
        self, redis: Connection, admin: Admin, recount_all: bool, accept_loss: bool = False
    ) -> None:
        self._redis = redis
        self._admin = admin
        self._definitions = Definitions(redis)
        self._recount_all = recount_all
        self._accept_loss = accept_loss
        self.layout = find_layout(admin)

    def plan(self, campaign: Campaign, retained: Retained) -> Plan:
        """Raises if the history that the campaign needs has expired."""
        # One shard of a Cluster may have gone back to before the migration. Nothing is lost then.
        if not self._definitions.get(campaign.name):
            v1.move(self._redis, campaign.name)
        stored = self._definitions.get(campaign.name)
        [state] = read_states(self._redis, [campaign])
        has_state = stored and stored.generation == campaign.generation and state.exists
        everything = needed_from(self.layout, campaign)
        if not has_state or (self._recount_all and not retained.gaps(everything)):
            plan = Plan(campaign, state if has_state else None, False, everything)
        else:
            plan = Plan(campaign, state, True, needed_from(self.layout, campaign, state.checkpoint))
        if (gaps := retained.gaps(plan.needed)) and not self._accept_loss:
            raise UserError(
                f"{gaps[0].name} no longer holds all that {campaign.name!r} needs. Restore "
                "a newer backup of Redis, or run `adbandit rebuild --accept-loss` on it to go on "
                "with incomplete counts"
            )
        return plan._replace(accept_loss=self._accept_loss, incomplete=bool(gaps))

    def claim(self, campaign: Campaign, owner: str, holder: str) -> bool:
        """Fence the campaign, with its newest definition in place."""
        stored = self._definitions.get(campaign.name)
        if stored and stored.generation < campaign.generation:
            self._definitions.remove(stored)
            stored, holder = None, ""
        # Another worker may have finished the catch-up since it was found to be needed.
        unless_writable = None if self._recount_all else campaign
        if not Draft(self._redis, campaign.name, owner).fence(holder, unless_writable):
            return False
        if not stored or stored.version < campaign.version:
            self._definitions.save(campaign, replacing=stored)
        return True

    def finish(self, join: Join, claimed: Sequence[Campaign], owner: str) -> list[Rewritten]:
        self._wait_for_workers()
        horizon = read_horizon(self._admin, self.layout, redis_now(self._redis))
        retained = Retained(self._admin, self.layout)
        # The definitions are read again, for any arms that were added before the fence took hold.
        stored = self._definitions.load(campaign.name for campaign in claimed)
        plans = [
            self.plan(current, retained)
            for campaign in claimed
            if (current := stored.get(campaign.name)) and current.generation == campaign.generation
        ]
        if plans:
            join.read(retained.earliest(plan.needed for plan in plans), horizon.ends)
        return [rewrite(self._redis, owner, join, plan, horizon) for plan in plans]

    def _wait_for_workers(self) -> None:
        """A worker may hold decisions that Redis once acknowledged. It must publish them first."""
        since, deadline = redis_now(self._redis), time.monotonic() + _WORKERS_PATIENCE_SECONDS
        while True:
            beats = Presence(self._redis).read().by_id
            silent = [member for member in self._admin.members() if beats.get(member, 0) <= since]
            if not silent:
                return
            if time.monotonic() > deadline:
                raise UnavailableError(
                    f"the group member {silent[0]} has not reported to this Redis, "
                    "so no repair is safe"
                )
            time.sleep(0.1)


@contextmanager
def _alive(presence: Presence) -> Iterator[str]:
    """An owner's name for a fence. Workers take a fence over when its owner stops beating."""
    owner, done = f"rebuild-{uuid.uuid4().hex}", threading.Event()

    def beat() -> None:
        while not done.wait(1):
            with suppress(UnavailableError):
                presence.beat(owner, would_keep_house=False)

    presence.beat(owner, would_keep_house=False)
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield owner
    finally:
        done.set()
        with suppress(UnavailableError):
            presence.leave(owner)
