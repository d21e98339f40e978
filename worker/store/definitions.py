"""Campaign definitions in Redis."""

import math
from collections.abc import Iterable, Sequence

from schemas.campaign import Campaign
from worker.core.table import CLICK_TOTALS, TOTALS
from worker.store.connection import Connection
from worker.store.keys import (
    EARLIER_FORMATS,
    announcements_key,
    binding_key,
    campaign_key,
    campaign_keys,
    folding_key,
    keys_with_draft,
    lock_out_keys,
    names_key,
    plan_key,
    waiting_key,
    workers_key,
)


def version_tag(campaign: Campaign | None) -> str:
    return f"{campaign.generation}.{campaign.revision}" if campaign else ""


class Definitions:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis
        self._namespace = redis.namespace
        self._parsed: dict[bytes, Campaign] = {}
        """From the last call of `all`, which housekeeping repeats although few ever change."""

    def any_exist(self) -> bool:
        return bool(self._redis.command("EXISTS", names_key(self._namespace)))

    def names(self) -> list[str]:
        names = self._redis.command("SMEMBERS", names_key(self._namespace))
        return sorted(name.decode() for name in names)

    def all(self) -> dict[str, Campaign]:
        self._parsed = self._read(self.names())
        return {campaign.name: campaign for campaign in self._parsed.values()}

    def load(self, names: Iterable[str]) -> dict[str, Campaign]:
        """Those of the named campaigns that exist."""
        return {campaign.name: campaign for campaign in self._read(names).values()}

    def _read(self, names: Iterable[str]) -> dict[bytes, Campaign]:
        texts = self._redis.command_all(
            [("HGET", campaign_key(self._namespace, n, "campaign"), "definition") for n in names]
        )
        return {t: self._parsed.get(t) or Campaign.model_validate_json(t) for t in texts if t}

    def get(self, name: str) -> Campaign | None:
        return self.load([name]).get(name)

    def defined_at(self, campaigns: Sequence[Campaign]) -> list[float]:
        """When Redis took each of these definitions, or infinity if it now holds another."""
        keys = [campaign_key(self._namespace, campaign.name, "campaign") for campaign in campaigns]
        found = self._redis.command_all([("HMGET", key, "version", "defined_at") for key in keys])
        return [
            int(at) if at and version == version_tag(campaign).encode() else math.inf
            for campaign, (version, at) in zip(campaigns, found, strict=True)
        ]

    def save(
        self, campaign: Campaign, replacing: Campaign | None, from_nothing: bool = False
    ) -> bool:
        """False if Redis no longer holds `replacing`."""
        name = campaign.name
        self._redis.call("register", [names_key(self._namespace)], name)
        return bool(
            self._redis.call(
                "define",
                [*campaign_keys(self._namespace, name), *lock_out_keys(self._namespace, name)],
                version_tag(replacing),
                version_tag(campaign),
                campaign.model_dump_json(),
                int(from_nothing),
                len(TOTALS if campaign.conversion_ms else CLICK_TOTALS),
                int(replacing is not None and replacing.removed != campaign.removed),
                *campaign.kept_arms,
            )
        )

    def remove(self, campaign: Campaign) -> None:
        name, namespace = campaign.name, self._namespace
        keys = keys_with_draft(namespace, name) + lock_out_keys(namespace, name)
        keys += folding_key(namespace, name), plan_key(namespace, name)
        if self._redis.call("remove", keys, campaign.generation):
            self._redis.command("SREM", names_key(namespace), name)

    def remove_namespace(self) -> None:
        for campaign in self.all().values():
            self.remove(campaign)
        namespace = self._namespace
        keys = [names_key(namespace, format_) for format_ in EARLIER_FORMATS]
        keys += (k(namespace) for k in (workers_key, waiting_key, binding_key, announcements_key))
        for key in keys:
            self._redis.command("DEL", key)
