"""Looking up remembered decisions, forgetting them, and bringing them back."""

import json
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from schemas.campaign import Campaign, Offsets
from schemas.limits import CLOCK_SKEW_MS
from worker.core.model import Decision, Watermarks
from worker.store.connection import Call, Connection
from worker.store.definitions import version_tag
from worker.store.keys import campaign_key, campaign_keys
from worker.store.packed_decisions import pack_chunk, pack_decisions, unpack_decision
from worker.store.scripts import in_calls


class Forgotten(NamedTuple):
    fenced: bool
    more_to_forget: bool = False


def recall(redis: Connection, name: str, digests: Sequence[bytes]) -> list[Decision | None]:
    key = campaign_key(redis.namespace, name, "decisions")
    replies = redis.command_all([("HMGET", key, *some) for some in in_calls(digests)])
    return [unpack_decision(value) if value else None for value in chain(*replies)]


def expiry_chunk(decisions: Mapping[bytes, Decision]) -> bytes:
    """For decisions that were not made together."""
    shows = [decision.show for decision in decisions.values()]
    latest = max(show.decided_at for show in shows), max(show.feedback_until for show in shows)
    return pack_chunk(*latest, decisions)


def revive(
    redis: Connection,
    campaign: Campaign,
    keep_ms: int,
    decisions: Mapping[bytes, Decision] = {},
    replacing: Mapping[bytes, Decision] = {},
) -> bool:
    """Store decisions, and forget nothing until feedback is read `keep_ms` past now.

    Each is stored only if Redis has just what `replacing` has for it, which may be nothing. False
    if the campaign has changed or is in repair.
    """
    packed = [expiry_chunk(decisions)] if decisions else []
    for digest, decision in decisions.items():
        before = pack_decisions({digest: replacing[digest]})[1] if digest in replacing else b""
        packed += *pack_decisions({digest: decision}), before
    keys = campaign_keys(redis.namespace, campaign.name)
    return bool(redis.call("revive", keys, version_tag(campaign), keep_ms, *packed))


def forget_some(
    redis: Connection, campaigns: Sequence[Campaign], checkpoint: Offsets, read_to: Watermarks
) -> list[Forgotten]:
    """One small step for each campaign, which also notes the checkpoint."""
    noted = json.dumps(checkpoint, separators=(",", ":"))
    # Watermarks are timed by Redis and records by Kafka, whose clock may be a little behind.
    times = (*(time - CLOCK_SKEW_MS for time in read_to), read_to.feedback)
    calls = [
        Call(
            "forget",
            campaign_keys(redis.namespace, c.name),
            (version_tag(c), noted, c.max_age, c.window, c.conversion_ms, *times),
        )
        for c in campaigns
    ]
    return [Forgotten(status == b"fenced", *rest) for status, *rest in redis.call_all(calls)]
