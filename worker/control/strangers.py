"""Keeping a second deployment, which counts in another Redis, out of the first one's topics.

Kafka shares the partitions among a group's members, so each side would get half of the impressions
and half of the clicks. Two things tell the sides apart. Each definition on the campaigns topic has
the id of the Redis that published it. A copy of that Redis has the same id and an emptied one has
none, so the group is asked too: a worker beats in its own Redis before it joins.
"""

import time
from contextlib import AbstractContextManager, closing, nullcontext
from typing import NamedTuple

from schemas.campaign import Owner
from schemas.errors import UnavailableError, UserError
from worker.kafka.admin import Admin
from worker.kafka.types import SESSION_TIMEOUT_MS
from worker.store.binding import ensure_redis_id, read_redis_id
from worker.store.connection import Connection
from worker.store.presence import Presence

OWN_NAMESPACE = "Give a second deployment its own ADBANDIT_NAMESPACE, topics and group"

# A member that has been silent for less may be a worker of this Redis that is stuck or has died.
_LONG_SILENCE_MS = 60_000
_EVICTION_SECONDS = 1.5 * SESSION_TIMEOUT_MS / 1000
_RETRY_SECONDS = 0.2


class Members(NamedTuple):
    own: list[str]
    strangers: list[str]

    @property
    def are_all_strangers(self) -> bool:
        return bool(self.strangers) and not self.own


def require_right_to_join(redis: Connection, admin: Admin, owner: Owner | None) -> None:
    """The worker waits, since a Redis that was restored does not know its own dead workers."""
    require_same_owner(redis, owner)
    with _asking_owner(admin, owner) as theirs:
        members = visible_members(redis, theirs)
    if members.are_all_strangers:
        if owner:
            # With an id of its own, this Redis is still refused once the owner's workers stop.
            ensure_redis_id(redis)
        raise UnavailableError(
            f"{not_reporting(members.strangers)}, so this worker does not join the group; if this "
            f"lasts, this Redis is the wrong one or a second deployment's. {OWN_NAMESPACE}"
        )


def require_same_owner(redis: Connection, owner: Owner | None) -> None:
    if owner and read_redis_id(redis) not in ("", owner.redis):
        raise UserError(
            f"the campaigns on these topics belong to another Redis. {OWN_NAMESPACE}. If this "
            "Redis is the right one, stop the other's workers and run `adbandit bind`"
        )


def require_own_workers(redis: Connection, admin: Admin, owner: Owner | None) -> None:
    """For a command. A Redis that was emptied knows no worker, until each beats or is evicted."""
    deadline = time.monotonic() + _EVICTION_SECONDS
    with _asking_owner(admin, owner) as theirs:
        while (members := visible_members(redis, theirs)).are_all_strangers:
            if time.monotonic() > deadline:
                raise UserError(
                    f"{not_reporting(members.strangers)}, so the workers of these topics use "
                    f"another one. Check ADBANDIT_REDIS_URL. {OWN_NAMESPACE}"
                )
            time.sleep(_RETRY_SECONDS)


def _asking_owner(admin: Admin, owner: Owner | None) -> AbstractContextManager[Admin]:
    """A stranger with a group of its own would answer every impression a second time."""
    if not owner or owner.group == admin.settings.group:
        return nullcontext(admin)
    return closing(Admin(admin.settings.model_copy(update={"group_id": owner.group})))


def visible_members(redis: Connection, admin: Admin) -> Members:
    try:
        # A worker that joins or leaves meanwhile is in at least one of the two readings.
        before, members, after = Presence(redis).read(), admin.members(), Presence(redis).read()
    except UserError:
        # Most commands need no permission on the group.
        return Members([], [])
    beats = before.by_id | after.by_id
    own = [member for member in members if before.now - beats.get(member, 0) < _LONG_SILENCE_MS]
    return Members(own, [member for member in members if member not in own])


def not_reporting(strangers: list[str]) -> str:
    return f"the group member {min(strangers)} has not reported to this Redis"
