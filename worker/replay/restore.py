"""Restoring campaigns from the topics: `rebuild`, and a worker's catch-up after a failover."""

import logging
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from schemas.campaign import Campaign
from schemas.errors import UnavailableError
from worker.kafka.admin import Admin
from worker.replay.join import OnProgress
from worker.replay.repair import Repair
from worker.replay.rewrite import Task
from worker.store.connection import Connection
from worker.store.draft import Draft, read_repairs
from worker.store.presence import Presence

log = logging.getLogger(__name__)


def catch_up(redis: Connection, admin: Admin, campaigns: Sequence[Campaign], owner: str) -> Repair:
    """Add what Redis may have lost to each campaign that no one else is repairing."""
    repairers = _repairers(redis, [campaign.name for campaign in campaigns])
    with Repair(redis, admin, owner, recount_all=False) as repair:
        claimed = [
            campaign
            for campaign, (holder, is_alive) in zip(campaigns, repairers, strict=True)
            if repair.claim(campaign, holder if holder == owner or not is_alive else "")
        ]
        for tasks in _quick_ones_first(repair.tasks(claimed)):
            with repair.read(tasks) as join:
                repair.finish(join, [task.campaign for task in tasks])
    if repair.done:
        log.info(
            "Checked %d campaigns against the topics: added %d decisions, %d feedback records",
            len(repair.done),
            sum(result.decisions for result in repair.done),
            sum(result.feedback for result in repair.done),
        )
    return repair


def rebuild(
    redis: Connection,
    admin: Admin,
    campaigns: Sequence[Campaign],
    accept_loss: bool = False,
    on_progress: OnProgress | None = None,
) -> Repair:
    """Recount from the start if Kafka has it all, else add the topics' tail to what Redis has."""
    with (
        _alive(Presence(redis)) as owner,
        Repair(redis, admin, owner, recount_all=True, accept_loss=accept_loss) as repair,
    ):
        for tasks in _quick_ones_first(repair.tasks(campaigns)):
            with repair.read(tasks, on_progress) as join:
                repair.finish(join, [p.campaign for p in tasks if repair.take_over(p.campaign)])
    return repair


def _quick_ones_first(tasks: Sequence[Task]) -> Iterator[list[Task]]:
    """A state that is added to is fenced throughout, so it must not wait for a whole recount."""
    for adds_to_state in (True, False):
        if some := [task for task in tasks if task.adds_to_state == adds_to_state]:
            yield some


def drop_abandoned_drafts(redis: Connection, names: Sequence[str]) -> None:
    """A rebuild that is killed leaves its draft, which is as large as the campaign."""
    for name, (repairer, is_alive) in zip(names, _repairers(redis, names), strict=True):
        if repairer and not is_alive:
            Draft(redis, name, repairer).give_up()


def _repairers(redis: Connection, names: Sequence[str]) -> list[tuple[str, bool]]:
    """Who has claimed each campaign, and whether that process is alive."""
    # A repairer beats before it claims, so with the claims read first a new one is seen alive.
    repairs, beats = read_repairs(redis, names), Presence(redis).read()
    return [(repairer, beats.is_alive(repairer)) for repairer, _ in repairs]


@contextmanager
def _alive(presence: Presence) -> Iterator[str]:
    """A repairer's name. Workers take a repair over when its repairer stops beating."""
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
