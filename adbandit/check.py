"""`adbandit check`: what would go wrong with these settings, found without writing anything."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import Any, Literal, NamedTuple

from schemas.campaign import Campaign
from schemas.errors import UnavailableError, UserError
from schemas.limits import CLOCK_SKEW_MS
from schemas.parsing import BadRecordError, Parser, absent_fields
from schemas.settings import Settings
from schemas.values import rfc3339
from worker.control.binding import require_own_namespace
from worker.control.migration import NOT_MIGRATED
from worker.core.context import Attributes
from worker.kafka import try_clients
from worker.kafka.admin import Admin, Topic
from worker.kafka.reader import read_range
from worker.kafka.topics import how_to_create, wanted_topic
from worker.kafka.types import Record
from worker.store import v1
from worker.store.connection import Connection
from worker.store.definitions import Definitions
from worker.store.health import denied_commands, rehearse, require_safe_redis
from worker.store.presence import redis_now

_SAMPLE = 100
_QUIET_MS = 300_000
_CLIENT_ID = "adbandit-check"
_NEEDED_ON_TOPIC = {
    "impressions": {"READ"},
    "decisions": {"READ", "WRITE"},
    "feedback": {"READ"},
    "dead_letters": {"READ", "WRITE"},
    "campaigns": {"READ", "WRITE"},
}


class Finding(NamedTuple):
    status: Literal["ok", "warning", "problem"]
    subject: str
    detail: str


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
        if attempt("Kafka", _kafka(admin)):
            attempt("Kafka", _client(settings))
            if working_redis:
                attempt("Namespace", _binding(working_redis, admin))
            for role in _NEEDED_ON_TOPIC:
                attempt(getattr(settings.topics, role), _topic(admin, role, working_redis))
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
    if v1.any_left(redis):
        yield Finding("ok", "Redis", f"{NOT_MIGRATED}; the first worker migrates them")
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
    require_own_namespace(redis, admin)
    yield Finding("ok", "Namespace", f"{redis.namespace} belongs to no other topics or group")


def _topic(admin: Admin, role: str, redis: Connection | None) -> Iterator[Finding]:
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
    if role in ("impressions", "feedback"):
        yield from _sample(admin, role, topic, redis)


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


def _sample(admin: Admin, role: str, topic: Topic, redis: Connection | None) -> Iterator[Finding]:
    """How the newest records would be read."""
    settings = admin.settings
    ends, each = admin.readable_ends(topic)[topic.id], max(_SAMPLE // topic.partitions, 10)
    starts = [
        max(a, b - each) for a, b in zip(admin.beginnings(topic)[topic.id], ends, strict=True)
    ]
    records = list(read_range(settings, topic, starts, ends))
    parser, setting = Parser(settings), f"{role.removesuffix('s')}_fields"
    paths, setting = getattr(settings, setting), f"ADBANDIT_{setting.upper()}"
    for name in absent_fields(paths, (record.value for record in records)) if records else ():
        detail = f"none of the last {len(records)} records has {paths[name]}"
        yield Finding("warning", topic.name, f"{detail}, which {setting} gives for {name}")
    examples: dict[str, str] = {}
    readings: Counter[str] = Counter()
    campaigns: set[str] = set()
    contexts: dict[str, list[dict[str, Any] | None]] = defaultdict(list)
    for record in records:
        try:
            reading, fields = _read(parser, role, record)
            if reading == "impressions":
                contexts[fields["campaign"]].append(fields.get("context"))
            if "context" in fields:
                # The values may be personal, and some are of attributes that nobody has declared.
                fields["context"] = list(fields["context"])
            examples[reading] = ", ".join(f"{key}={value!r}" for key, value in fields.items())
            campaigns |= {fields["campaign"]} if reading != "skipped" else set()
        except BadRecordError as bad:
            reading = f"dead letters ({bad.detail})"
        readings[reading] += 1
    for reading, count in readings.most_common(8):
        summary = f"{count} of the last {len(records)} records read as {reading}"
        if reading in examples:
            yield Finding("ok", topic.name, f"{summary}, such as {examples[reading]}")
        else:
            status: Any = "problem" if 2 * count > len(records) else "warning"
            yield Finding(status, topic.name, f"{summary}: fix the sender, or set {setting}")
    if not redis or not records:
        return
    existing = Definitions(redis).load(campaigns)
    for name in sorted(existing.keys() & contexts.keys()):
        yield from _attributes(existing[name], contexts[name], topic)
    unknown = campaigns - existing.keys()
    if unknown and not v1.any_left(redis):
        fate = "ignored" if settings.unknown_campaigns == "ignore" else "dead-lettered"
        detail = (
            f"{len(unknown)} campaigns, such as {min(unknown)!r}, do not exist and would be {fate}"
        )
        yield Finding("warning", topic.name, detail)
    newest = max(record.appended for record in records)
    if (ahead := newest - redis_now(redis)) > CLOCK_SKEW_MS:
        yield Finding(
            "warning", "Clocks", f"{topic.name} has a record {ahead // 1000} s ahead of Redis"
        )
    elif -ahead > _QUIET_MS:
        detail = f"the newest record on {topic.name} is from {rfc3339(max(newest, 0))}"
        yield Finding("warning", "Clocks", f"{detail}: if it is busy, a clock is behind")


def _attributes(
    campaign: Campaign, contexts: list[dict[str, Any] | None], topic: Topic
) -> Iterator[Finding]:
    """An attribute that is misspelt or of the wrong kind is unknown, and no worker says so."""
    viewers = Attributes(campaign.context).viewers([None] * len(contexts), contexts)
    _segments, *columns = zip(*viewers, strict=True)
    if never := [
        name for name, seen in zip(campaign.context, columns, strict=True) if not any(seen)
    ]:
        detail = f"none of the last {len(contexts)} impressions of {campaign.name!r}"
        yield Finding(
            "warning", topic.name, f"{detail} has a usable {' or '.join(never)} in context"
        )


def _read(parser: Parser, role: str, record: Record) -> tuple[str, dict[str, Any]]:
    if role == "impressions":
        event = parser.impression(record.value)
        return "impressions", {name: value for name, value in event.items() if value is not None}
    feedback = parser.feedback(record.value, record.appended)
    if feedback.kind == "skipped":
        return "skipped", {"campaign": feedback.campaign}
    reading = feedback.kind + " with the time of arrival for its own" * feedback.time_replaced
    return reading, {
        "impression_id": feedback.impression_id,
        "campaign": feedback.campaign,
        "happened": rfc3339(feedback.happened),
    }
