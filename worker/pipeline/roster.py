"""The campaigns that this worker has met. Each write checks the version, so none is out of date."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from schemas.campaign import Campaign
from schemas.errors import UnavailableError
from worker.control.campaigns import Campaigns
from worker.core.records import DecisionWriter
from worker.core.sampler import Sampler
from worker.kafka.admin import Admin, Topic
from worker.pipeline.fits import Fitted
from worker.store.connection import Connection
from worker.store.counting import Handle
from worker.store.definitions import Definitions


class Entry(NamedTuple):
    campaign: Campaign
    handle: Handle
    fitted: Fitted
    writer: DecisionWriter


class Roster:
    def __init__(
        self, redis: Connection, admin: Admin, topic: Topic, rng: np.random.Generator
    ) -> None:
        self._namespace = redis.namespace
        self._definitions = Definitions(redis)
        self._campaigns = Campaigns(redis, admin)
        self._topic = topic
        self._rng = rng
        self._entries: dict[str, Entry] = {}

    def find(self, names: Collection[str]) -> dict[str, Entry]:
        """Those that exist. One that Redis has lost is a reason to wait, not a bad record."""
        if new := [name for name in names if name not in self._entries]:
            for name, campaign in self._definitions.load(new).items():
                if campaign.starts is None:
                    campaign = self._campaigns.settle(campaign)
                fitted = Fitted(campaign, Sampler(campaign, self._rng))
                handle = Handle(self._namespace, campaign)
                self._entries[name] = Entry(campaign, handle, fitted, DecisionWriter(campaign))
            self._require_never_created([name for name in new if name not in self._entries])
        return {name: self._entries[name] for name in names if name in self._entries}

    def forget(self, name: str) -> None:
        self._entries.pop(name, None)

    def require_redis_whole(self) -> None:
        """Raise if Redis holds no campaign at all, although the topic says that it should."""
        if not self._definitions.any_exist():
            self._require_never_created(self._campaigns.published(self._topic))

    def _require_never_created(self, names: Collection[str]) -> None:
        if names and (lost := self._campaigns.lost(names, self._topic)):
            raise UnavailableError(
                f"Redis has lost campaigns, such as {lost[0]!r}. Nothing is consumed until they "
                "are back; if Redis is empty, run `adbandit rebuild --all`"
            )
