"""Campaign definitions in Redis."""

from collections.abc import Iterable
from functools import lru_cache

from schemas.campaign import Campaign
from worker.store.connection import Connection
from worker.store.keys import (
    campaign_key,
    campaign_keys,
    keys_with_draft,
    lock_out_key,
    names_key,
    workers_key,
)

# Housekeeping reads every definition again and again, and few ever change.
_parse = lru_cache(maxsize=8192)(Campaign.model_validate_json)


def version_tag(campaign: Campaign | None) -> str:
    return f"{campaign.generation}.{campaign.revision}" if campaign else ""


class Definitions:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis
        self._namespace = redis.namespace

    def any_exist(self) -> bool:
        return bool(self._redis.command("EXISTS", names_key(self._namespace)))

    def all(self) -> dict[str, Campaign]:
        names = self._redis.command("SMEMBERS", names_key(self._namespace))
        return self.load(sorted(name.decode() for name in names))

    def load(self, names: Iterable[str]) -> dict[str, Campaign]:
        """Those of the named campaigns that exist."""
        texts = self._redis.command_all(
            [("HGET", campaign_key(self._namespace, n, "campaign"), "definition") for n in names]
        )
        return {(campaign := _parse(text)).name: campaign for text in texts if text}

    def get(self, name: str) -> Campaign | None:
        return self.load([name]).get(name)

    def save(
        self, campaign: Campaign, replacing: Campaign | None, from_nothing: bool = False
    ) -> bool:
        """False if Redis no longer holds `replacing`."""
        name = campaign.name
        self._redis.call("register", [names_key(self._namespace)], name)
        return bool(
            self._redis.call(
                "define",
                [*campaign_keys(self._namespace, name), lock_out_key(self._namespace, name)],
                version_tag(replacing),
                version_tag(campaign),
                campaign.model_dump_json(),
                int(from_nothing),
                *campaign.arms,
            )
        )

    def remove(self, campaign: Campaign) -> None:
        name, namespace = campaign.name, self._namespace
        keys = [*keys_with_draft(namespace, name), lock_out_key(namespace, name)]
        if self._redis.call("remove", keys, campaign.generation):
            self._redis.command("SREM", names_key(namespace), name)

    def remove_namespace(self) -> None:
        for campaign in self.all().values():
            self.remove(campaign)
        for key in (workers_key(self._namespace), names_key(self._namespace, "v1")):
            self._redis.command("DEL", key)
