"""Bringing what an earlier version has stored into the present format."""

import logging
import time

from schemas.errors import UserError
from worker.store.connection import Connection
from worker.store.migrations import v1
from worker.store.presence import BEAT_LASTS_MS

log = logging.getLogger(__name__)

NOT_MIGRATED = "Redis holds campaigns in the format of version 0.1.0"


def needs_migration(redis: Connection) -> bool:
    return v1.any_left(redis)


def migrate_again(redis: Connection, name: str) -> None:
    """One shard of a Cluster may have gone back to before the migration. Nothing is lost then."""
    v1.move(redis, name)


def migrate(redis: Connection) -> None:
    """Any workers of 0.1.0 exit. It is safe to interrupt this, and to run it twice at once."""
    if names := v1.lock_out(redis):
        moved = sum(v1.move(redis, name) for name in names)
        v1.remove_workers(redis)
        log.info("Migrated %d campaigns from format v1", moved)


def migrate_if_idle(redis: Connection) -> None:
    """For a command, which must not stop the workers that are answering impressions."""
    if not needs_migration(redis):
        return
    # A worker that was killed seems to be alive until its last beat has run out.
    deadline = time.monotonic() + BEAT_LASTS_MS / 1000 + 1
    while v1.in_use(redis):
        if time.monotonic() > deadline:
            raise UserError(
                f"{NOT_MIGRATED}, whose workers are still running. Start a worker of this "
                "version, which migrates the campaigns and takes over"
            )
        time.sleep(0.2)
    migrate(redis)
