"""Whether a Redis can be trusted with the counts."""

import uuid
from importlib.resources import files

from schemas.campaign import Campaign
from schemas.errors import UnavailableError, UserError
from worker.core.rules import Memory, Update
from worker.store.connection import Connection, RedisFullError
from worker.store.counting import Handle, Transaction, transact
from worker.store.keys import campaign_keys
from worker.store.states import read_states

# Enough to reach every shard of most Clusters.
_REHEARSED_CAMPAIGNS = 32


def require_safe_redis(redis: Connection) -> None:
    """It returns only if every primary has answered just now, and would take writes."""
    for info in redis.server_info():
        version = str(info.get("redis_version", ""))
        if (major := version.partition(".")[0]).isdecimal() and int(major) < 7:
            raise UserError(f"Redis {version} is too old: use Redis 7.0 or later, or Valkey")
        policy = str(info.get("maxmemory_policy", ""))
        # Nothing of ours has a TTL, so the volatile-* policies cannot touch it.
        if policy.startswith("allkeys"):
            raise UserError(
                f"Redis's maxmemory-policy is {policy}, which can delete the counts: "
                "set it to noeviction"
            )
        if policy == "eviction":
            raise UserError("Dragonfly's cache mode can delete the counts: set cache_mode to false")
    redis.call_on_primaries("writable")


def is_full(redis: Connection) -> bool:
    """Whether any primary refuses to store decisions for lack of memory."""
    try:
        redis.call_on_primaries("has_room")
    except UnavailableError as error:
        return isinstance(error, RedisFullError)
    return False


def why_no_writes(redis: Connection) -> str | None:
    """What a worker would wait or exit for, apart from a full Redis."""
    try:
        require_safe_redis(redis)
    except (UnavailableError, UserError) as error:
        return str(error)
    return None


def denied_commands(redis: Connection) -> list[str]:
    """Those that adbandit needs and this user may not run. Nothing is run to find out."""
    keys = campaign_keys(redis.namespace, "check")
    return [name.decode() for name in redis.call("permissions", keys)]


def rehearse(redis: Connection) -> None:
    """Loads the usual scripts, and counts for campaigns that do not exist, which writes nothing."""
    names = [file.name for file in (files("worker.store") / "lua").iterdir()]
    redis.load_scripts(name.removesuffix(".lua") for name in names if name.endswith(".lua"))
    campaigns = [
        Campaign(name=uuid.uuid4().hex, generation=1, arms=["A"], starts={})
        for _ in range(_REHEARSED_CAMPAIGNS)
    ]
    read_states(redis, campaigns)
    for kind in (_NoImpressions, _NoFeedback):
        trip = [kind(Handle(redis.namespace, campaign), "", ()) for campaign in campaigns]
        list(transact(redis, iter([trip])))


class _NoRecords(Transaction):
    def rule(self, memory: Memory, now: int) -> Update:
        raise AssertionError("the script refuses a campaign that does not exist")


class _NoImpressions(_NoRecords):
    script = "decide"


class _NoFeedback(_NoRecords):
    script = "feedback"
