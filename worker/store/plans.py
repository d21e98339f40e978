"""What learners publish: each campaign's latest plan, and why it has no newer one."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np

from schemas.campaign import Campaign
from worker.core.plan import Plan
from worker.store.connection import Call, Connection
from worker.store.keys import announcements_key, campaign_key, campaign_keys, plan_key
from worker.store.scripts import Argument


def _pack_array(array: Any) -> tuple[str, tuple[int, ...], bytes]:
    return array.dtype.str, array.shape, array.tobytes()


def _unpack_array(_type: object, packed: Any) -> Any:
    dtype, shape, data = packed
    return np.frombuffer(data, dtype).reshape(shape)


pack_plan = msgspec.msgpack.Encoder(enc_hook=_pack_array).encode
unpack_plan = msgspec.msgpack.Decoder(Plan, dec_hook=_unpack_array).decode


def publish_plan(redis: Connection, campaign: Campaign, plan: Plan, seconds: float) -> None:
    """`seconds` is how long it took to make."""
    _publish(redis, campaign, "plan", pack_plan(plan), "took_ms", round(1000 * seconds))
    redis.call("announce", [announcements_key(redis.namespace)], campaign.name)


def publish_trouble(redis: Connection, campaign: Campaign, trouble: str) -> None:
    """An empty one says that it is over."""
    _publish(redis, campaign, "trouble", trouble)


def _publish(redis: Connection, campaign: Campaign, *fields: Argument) -> None:
    namespace, name = redis.namespace, campaign.name
    keys = [campaign_key(namespace, name, "campaign"), plan_key(namespace, name)]
    redis.call("publish", keys, campaign.generation, *fields)


def read_plan(redis: Connection, campaign: Campaign) -> Plan | None:
    key = plan_key(redis.namespace, campaign.name)
    generation, packed = redis.command("HMGET", key, "generation", "plan")
    if packed and int(generation) == campaign.generation:
        # One that another version has made is soon replaced.
        with suppress(msgspec.DecodeError):
            return unpack_plan(packed)
    return None


def read_troubles(redis: Connection, names: Sequence[str]) -> dict[str, str]:
    """By name, for the campaigns whose last fold or fit has failed."""
    found = redis.command_all([("HGET", plan_key(redis.namespace, n), "trouble") for n in names])
    return {name: text.decode() for name, text in zip(names, found, strict=True) if text}


class Announcements:
    """Tells one reader which campaigns have a new plan."""

    def __init__(self, redis: Connection) -> None:
        self._redis, self._count = redis, -1

    def read(self) -> set[str] | None:
        """Their names since the last call, or None if any campaign may have one."""
        key = announcements_key(self._redis.namespace)
        self._count, *names = self._redis.call("announced", [key], self._count)
        return {name.decode() for name in names[0]} if names else None


class Pulse(NamedTuple):
    """Times are epoch milliseconds, by Redis's clock."""

    now: int = 0
    version: str = ""
    """Empty if the campaign is gone."""
    written_at: int = -1
    events: int = 0
    """All its shows, clicks and conversions."""
    unfolded: int = 0
    plan_ms: int = 0
    """How long its last plan took to make."""


def read_pulses(redis: Connection, last: Iterable[tuple[str, Pulse]]) -> list[Pulse]:
    """From each campaign's name and its last pulse."""
    namespace, calls, earlier = redis.namespace, [], []
    for name, pulse in last:
        keys = [*campaign_keys(namespace, name), plan_key(namespace, name)]
        calls.append(Call("pulse", keys, [pulse.written_at]))
        earlier.append(pulse)
    return [
        Pulse(now, version.decode(), at, old.events if at == old.written_at else events, *rest)
        for old, (now, version, at, events, *rest) in zip(
            earlier, redis.call_all(calls), strict=True
        )
    ]
