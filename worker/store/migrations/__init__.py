"""Bringing what an earlier version has stored into the present format."""

import logging
import time

from schemas.errors import UserError
from worker.store.connection import Connection, pairs
from worker.store.keys import EARLIER_FORMATS, names_key, waiting_key, workers_key
from worker.store.migrations import v1, v2
from worker.store.presence import BEAT_LASTS_MS, Presence

log = logging.getLogger(__name__)


def pending_migration(redis: Connection) -> str | None:
    """A clause that says what has yet to be migrated, or None."""
    for format_, release in EARLIER_FORMATS.items():
        if redis.call("migrations/pending", [names_key(redis.namespace, format_)]):
            return f"Redis holds campaigns in the format of version {release}"
    return None


def migrate_campaign(redis: Connection, name: str) -> bool:
    """True if this call moved it. A repair calls it too, since one shard may have gone back."""
    v1.move(redis, name)
    moved = v2.move(redis, name)
    for format_ in EARLIER_FORMATS:
        redis.command("HDEL", names_key(redis.namespace, format_), name)
    return moved


def migrate(redis: Connection) -> None:
    """Workers of earlier versions exit. It can be interrupted, or run twice at once."""
    namespace, names = redis.namespace, set[bytes]()
    for format_ in EARLIER_FORMATS:
        names.update(pairs(redis.call("migrations/lock_names", [names_key(namespace, format_)])))
    if names := names - {b""}:
        moved = sum(migrate_campaign(redis, name.decode()) for name in sorted(names))
        for format_ in EARLIER_FORMATS:
            for key in (workers_key, waiting_key):
                redis.command("DEL", key(namespace, format_))
        log.info("Migrated %d campaigns", moved)


def migrate_if_idle(redis: Connection) -> None:
    """For a command, which must not stop the workers that are answering impressions."""
    if not (pending := pending_migration(redis)):
        return
    # A worker that was killed seems to be alive until its last beat has run out.
    deadline = time.monotonic() + BEAT_LASTS_MS / 1000 + 1
    while any(_is_in_use(redis, format_) for format_ in EARLIER_FORMATS):
        if time.monotonic() > deadline:
            raise UserError(
                f"{pending}, whose workers are still running. Start a worker of this "
                "version, which migrates the campaigns and takes over"
            )
        time.sleep(0.2)
    migrate(redis)


def _is_in_use(redis: Connection, format_: str) -> bool:
    """Whether a worker or a rebuild that writes this format has reported in the last seconds."""
    beats = Presence(redis, format_).read()
    return any(map(beats.is_alive, beats.by_id))
