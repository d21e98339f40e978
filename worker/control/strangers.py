"""Members of the consumer group that count in another Redis.

Kafka shares the partitions among all members, so each side would get half of the impressions and
half of the clicks. A worker beats in its Redis before it joins, which tells its own side apart.
"""

import time
from typing import NamedTuple

from schemas.errors import UnavailableError, UserError
from worker.kafka.admin import Admin
from worker.kafka.types import SESSION_TIMEOUT_MS
from worker.store.connection import Connection
from worker.store.presence import BEAT_LASTS_MS, Presence

OWN_NAMESPACE = "Give a second deployment its own ADBANDIT_NAMESPACE, topics and group"

# Kafka would have evicted a dead worker by then, even with a long session timeout.
_LONG_SILENCE_MS = 60_000
_EVICTION_SECONDS = 1.5 * SESSION_TIMEOUT_MS / 1000
_RETRY_SECONDS = 0.2


class Members(NamedTuple):
    own: list[str]
    strangers: list[str]

    @property
    def are_all_strangers(self) -> bool:
        return bool(self.strangers) and not self.own


def read_members(redis: Connection, admin: Admin, silence_ms: int = _LONG_SILENCE_MS) -> Members:
    """A stranger has not reported to this Redis for `silence_ms`."""
    # A worker that joins or leaves meanwhile is in at least one of the two readings.
    before, members, after = Presence(redis).read(), admin.members(), Presence(redis).read()
    beats = before.by_id | after.by_id
    own = [member for member in members if before.now - beats.get(member, 0) < silence_ms]
    return Members(own, [member for member in members if member not in own])


def require_group_to_join(redis: Connection, admin: Admin) -> None:
    """A worker waits and does not exit, since the member may be one of its own that has died."""
    if (members := read_members(redis, admin, BEAT_LASTS_MS)).are_all_strangers:
        raise UnavailableError(
            f"{not_reporting(members.strangers)}, so this worker does not join the group "
            f"{admin.settings.group!r}; if that is not a worker that has just died, this Redis is "
            f"the wrong one or a second deployment's. {OWN_NAMESPACE}"
        )


def require_own_group(redis: Connection, admin: Admin) -> None:
    """For a command. A Redis that was emptied knows no worker, until each beats or is evicted."""
    deadline = time.monotonic() + _EVICTION_SECONDS
    while (members := visible_members(redis, admin)).are_all_strangers:
        if time.monotonic() > deadline:
            raise UserError(
                f"{not_reporting(members.strangers)}, so the workers of the group "
                f"{admin.settings.group!r} use another one. Check ADBANDIT_REDIS_URL. "
                f"{OWN_NAMESPACE}"
            )
        time.sleep(_RETRY_SECONDS)


def visible_members(redis: Connection, admin: Admin) -> Members:
    """None for a Kafka user that may not describe the group, which most commands need not."""
    try:
        return read_members(redis, admin)
    except UserError:
        return Members([], [])


def not_reporting(strangers: list[str]) -> str:
    return f"the group member {min(strangers)} has not reported to this Redis"
