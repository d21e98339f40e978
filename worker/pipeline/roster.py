"""The campaigns that this worker has met. Each write checks the version, so none is out of date."""

import math
from collections.abc import Collection
from contextlib import suppress

import numpy as np
from msgspec import Struct

from schemas.campaign import Campaign
from schemas.errors import UnavailableError
from schemas.flights import unchanged_around
from worker.control.campaigns import Campaigns
from worker.core.context import Waiting
from worker.core.eligible import EligibleWriter
from worker.core.sampler import Sampler
from worker.kafka.admin import Admin, Topic
from worker.store.connection import Connection, ShardDownError
from worker.store.counting import Handle
from worker.store.definitions import Definitions
from worker.store.presence import redis_now


class RedisEmptyError(UnavailableError):
    """Redis has none of the campaigns, so it has lost them or is the wrong one."""


class Entry(Struct):
    campaign: Campaign
    """As it runs now."""
    handle: Handle
    sampler: Sampler
    eligible: EligibleWriter
    waiting: Waiting
    has_latest_plan: bool = False
    plan_used_since: float | None = None
    """By `time.monotonic`."""


class Roster:
    def __init__(
        self, redis: Connection, admin: Admin, topic: Topic, rng: np.random.Generator
    ) -> None:
        self.topic = topic
        self._redis = redis
        self._definitions = Definitions(redis)
        self._campaigns = Campaigns(redis, admin)
        self._rng = rng
        self._entries: dict[str, Entry] = {}

    @property
    def entries(self) -> Collection[Entry]:
        return self._entries.values()

    def met(self, names: Collection[str]) -> list[Entry]:
        return [self._entries[name] for name in names if name in self._entries]

    def find(self, names: Collection[str]) -> dict[str, Entry]:
        """Those that Redis has."""
        if new := [name for name in names if name not in self._entries]:
            loaded = self._definitions.load(new).values()
            settled = [self._campaigns.settle(c) if c.starts is None else c for c in loaded]
            for campaign, since in zip(settled, self._definitions.defined_at(settled), strict=True):
                self._entries[campaign.name] = self._entry(campaign, since)
        return {name: self._entries[name] for name in names if name in self._entries}

    def find_all(self) -> dict[str, Entry]:
        return self.find(self._definitions.names())

    def find_lost(self, names: Collection[str]) -> dict[str, Entry]:
        """Of these names, which Redis lacked a moment ago, those that await a repair."""
        if lost := self._campaigns.lost(names, self.topic):
            self.require_redis_whole()
        return {campaign.name: self._entry(campaign) for campaign in lost}

    def _entry(self, campaign: Campaign, defined_at: float = math.inf) -> Entry:
        now = redis_now(self._redis, campaign.name) if campaign.flights else 0
        eligible = EligibleWriter(campaign, defined_at)
        campaign = campaign.at(now)
        span = unchanged_around(campaign.flights.values(), now)
        handle = Handle(self._redis.namespace, campaign, span)
        return Entry(campaign, handle, Sampler(campaign, self._rng), eligible, Waiting())

    def any_counts_conversions(self) -> bool:
        """It asks the topic, since this worker may not have met that campaign or its change."""
        published = self._campaigns.published(self.topic).values()
        return any(campaign.conversion_ms and not campaign.deleted for campaign in published)

    def forget(self, name: str) -> None:
        self._entries.pop(name, None)

    def forget_deleted(self) -> None:
        for name in self._entries.keys() - set(self._definitions.names()):
            self.forget(name)

    def require_redis_whole(self) -> None:
        """Raise if Redis holds no campaign at all, although the topic says that it should."""
        # The list of campaigns may be on a shard that is down, which must not stop the others.
        with suppress(ShardDownError):
            if why := self._campaigns.why_not_their_redis(self.topic):
                raise RedisEmptyError(why)
