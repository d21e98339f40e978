"""`adbandit check`: what would go wrong with these settings, found without writing anything."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from adbandit.check.events import EventCheck
from adbandit.check.finding import Finding
from schemas.errors import UnavailableError, UserError
from schemas.limits import CLOCK_SKEW_MS
from schemas.registry.connect import open_registry
from schemas.settings import Settings
from worker.control.binding import require_same_binding
from worker.control.campaigns import Campaigns
from worker.control.strangers import (
    OWN_NAMESPACE,
    not_reporting,
    require_same_owner,
    visible_members,
)
from worker.kafka import try_clients
from worker.kafka.admin import Admin
from worker.kafka.topics import how_to_create, wanted_topic
from worker.store.connection import Connection
from worker.store.health import denied_commands, rehearse, require_safe_redis
from worker.store.migrations import pending_migration
from worker.store.presence import redis_now

_CLIENT_ID = "adbandit-check"
_REGISTRY = "Schema registry"
_NEEDED_ON_TOPIC = {
    "impressions": {"READ"},
    "decisions": {"READ", "WRITE"},
    "feedback": {"READ"},
    "dead_letters": {"READ", "WRITE"},
    "campaigns": {"READ", "WRITE"},
}


def run_checks(settings: Settings) -> list[Finding]:
    findings: list[Finding] = []

    def attempt(subject: str, check: Iterator[Finding]) -> bool:
        try:
            findings.extend(check)
        except (UserError, UnavailableError) as error:
            findings.append(Finding("problem", subject, str(error)))
            return False
        return True

    with closing(Connection(settings)) as redis, closing(Admin(settings)) as admin:
        working_redis = redis if attempt("Redis", _redis(redis)) else None
        has_schemas = attempt(_REGISTRY, _registry(settings))
        if attempt("Kafka", _kafka(admin)):
            attempt("Kafka", _client(settings))
            if working_redis:
                attempt("Namespace", _binding(working_redis, admin))
            # Without the registry, sound records would be shown as dead letters.
            events = EventCheck(admin, working_redis) if has_schemas else None
            for role in _NEEDED_ON_TOPIC:
                attempt(getattr(settings.topics, role), _topic(admin, role, events))
    return findings


def _redis(redis: Connection) -> Iterator[Finding]:
    # A Cluster's primaries are mostly alike.
    yield from dict.fromkeys(found for info in redis.server_info() for found in _server(info))
    require_safe_redis(redis)
    try:
        if denied := denied_commands(redis):
            yield Finding("problem", "Redis", f"allow this user {', '.join(denied)} on its keys")
    except UserError as error:
        # Only `check` asks the ACL from a script, so the worker can do without.
        yield Finding("warning", "Redis", f"this user's permissions are not checked: {error}")
    rehearse(redis)
    yield Finding("ok", "Redis", "the scripts run" + ", on shards" * redis.is_sharded)
    if pending := pending_migration(redis):
        yield Finding("ok", "Redis", f"{pending}; the first worker migrates them")
    if abs(skew := redis_now(redis) - time.time() * 1000) > CLOCK_SKEW_MS:
        yield Finding(
            "warning", "Clocks", f"Redis is {skew / 1000:+.0f} s from this machine: use NTP"
        )


def _server(info: dict[str, Any]) -> Iterator[Finding]:
    version = info.get("valkey_version", info.get("redis_version"))
    policy = info.get("maxmemory_policy")
    seen = [f"version {version}" if version else "reached", *([policy] if policy else [])]
    yield Finding("ok", "Redis", ", ".join(seen))
    if info.get("role", "master") != "master":
        yield Finding("problem", "Redis", "this is a replica: point at the primary")
    if not policy:
        advice = "make sure that it is noeviction, since eviction can delete the counts"
        yield Finding("warning", "Redis", f"INFO does not show the eviction policy: {advice}")
    copies = info.get("aof_enabled"), info.get("connected_slaves")
    if not any(copies):
        lack = "INFO shows" if None in copies else "it has"
        advice = "so a restart may empty it and need `adbandit rebuild`: set appendonly yes"
        yield Finding("warning", "Redis", f"{lack} no append-only file and no replica, {advice}")


def _registry(settings: Settings) -> Iterator[Finding]:
    if not (registry := open_registry(settings)):
        return
    formats, addresses = registry.client.formats(), settings.schema_registry_addresses
    yield Finding("ok", _REGISTRY, f"reached at {','.join(addresses)}, with {', '.join(formats)}")
    if any(settings.schema_registry_login) and any(a.startswith("http:") for a in addresses):
        yield Finding("warning", _REGISTRY, "the password is sent unencrypted: use https://")


def _kafka(admin: Admin) -> Iterator[Finding]:
    settings = admin.settings
    # A refused login must end the check here, and not pass for a missing permission below.
    admin.describe([])
    yield Finding("ok", "Kafka", f"reached at {settings.kafka_bootstrap_servers}")
    try:
        operations = admin.group_operations()
    except UserError:
        operations = set()
    if operations is not None and "READ" not in operations:
        yield Finding("problem", "Kafka", f"grant Read on the group {settings.group}")


def _client(settings: Settings) -> Iterator[Finding]:
    try_clients(settings, _CLIENT_ID)
    yield Finding("ok", "Kafka", f"{settings.kafka_client} connects with these options")


def _binding(redis: Connection, admin: Admin) -> Iterator[Finding]:
    require_same_binding(redis, admin)
    # Campaigns and workers are not looked for in a Redis that has yet to be migrated.
    if not pending_migration(redis):
        campaigns = Campaigns(redis, admin)
        if why := campaigns.why_not_their_redis():
            raise UserError(why)
        require_same_owner(redis, campaigns.on_topic.owner())
        if strangers := visible_members(redis, admin).strangers:
            raise UserError(f"{not_reporting(strangers)}, and takes its traffic. {OWN_NAMESPACE}")
    yield Finding("ok", "Namespace", f"{redis.namespace} belongs to no other topics or group")


def _topic(admin: Admin, role: str, events: EventCheck | None) -> Iterator[Finding]:
    settings = admin.settings
    name = getattr(settings.topics, role)
    metadata = admin.describe([name]).get(name)
    if not metadata:
        yield _missing(admin, name)
        return
    topic, configs = admin.topics([name])[name], admin.configs(name)
    replicas = len(metadata["partitions"][0]["replica_nodes"])
    yield Finding("ok", name, f"{topic.partitions} partitions, replication factor {replicas}")
    if lacking := _NEEDED_ON_TOPIC[role] - set(metadata["authorized_operations"]):
        yield Finding("problem", name, f"grant {' and '.join(sorted(lacking)).title()} on it")
        return
    yield from _configs(role, name, configs)
    if events and role == "impressions":
        yield from events.impressions(topic)
    elif events and role == "feedback":
        yield from events.feedback(topic)


def _missing(admin: Admin, name: str) -> Finding:
    settings = admin.settings
    advice = how_to_create(settings, name)
    if not settings.create_topics:
        return Finding("problem", name, f"missing: {advice}")
    try:
        admin.create(name, *wanted_topic(settings, name), validate_only=True)
    except UserError as error:
        return Finding("problem", name, f"missing. {error}. Create it with: {advice}")
    return Finding("warning", name, "missing; the worker will create it")


def _configs(role: str, name: str, configs: dict[str, str]) -> Iterator[Finding]:
    if not configs:
        yield Finding("warning", name, "grant DescribeConfigs on it, to have its settings checked")
    elif role == "campaigns":
        if configs["cleanup.policy"] != "compact":
            yield Finding("problem", name, "set cleanup.policy=compact, or definitions will expire")
    elif "compact" in configs["cleanup.policy"]:
        yield Finding("problem", name, "set cleanup.policy=delete: compaction drops needed records")
    elif role != "dead_letters" and configs["message.timestamp.type"] != "LogAppendTime":
        advice = "set message.timestamp.type=LogAppendTime, so that senders' clocks do not matter"
        yield Finding("warning", name, advice)
