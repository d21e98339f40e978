"""What the producer plays: a click file, or the made-up shop."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import ValidationError

from producer import shop
from producer.click_file import ClickFile
from producer.replay import Score
from producer.visit import Visit, visits_of
from schemas.campaign import DEFAULT_POLICY, Campaign, PolicyName, Terms
from schemas.errors import UserError, explain
from worker.control.campaigns import Campaigns
from worker.kafka.admin import Admin
from worker.store.connection import Connection
from worker.store.definitions import Definitions
from worker.store.presence import redis_now


class Programme(NamedTuple):
    campaigns: list[Campaign]
    visits: Iterator[Visit]
    score: Score


def file_programme(
    redis: Connection, admin: Admin, name: str, clicks: ClickFile, policy: PolicyName | None
) -> Programme:
    campaign = _campaign_for(redis, admin, name, clicks, policy)
    return Programme([campaign], visits_of(clicks, name), Score(clicks.arms, clicks.rows))


def shop_programme(
    redis: Connection, admin: Admin, rows: int | None, policy: PolicyName | None, seed: int | None
) -> Programme:
    """The shop's campaigns are created if they are missing, and else go on from where they were.

    With no `rows`, it has no end.
    """
    now = datetime.fromtimestamp(redis_now(redis) // 1000, UTC)
    wanted, campaigns = shop.shop_campaigns(now, policy), Campaigns(redis, admin)
    stored = Definitions(redis).load(wanted)
    for name, campaign in stored.items():
        if not set(wanted[name].arms) <= set(campaign.arms):
            raise UserError(
                f"the campaign {name!r} exists with other ads than the shop's, and must not get "
                "made-up clicks: play the shop in another --namespace"
            )
    for name, terms in wanted.items():
        if name not in stored:
            stored[name] = campaigns.create(name, terms)
        elif policy and terms.goal == "clicks":
            stored[name] = campaigns.change(name, lambda _: {"policy": policy})
    score = Score([arm for terms in wanted.values() for arm in terms.arms], rows)
    return Programme([stored[name] for name in wanted], shop.shop_visits(seed), score)


def _campaign_for(
    redis: Connection, admin: Admin, name: str, clicks: ClickFile, policy: PolicyName | None
) -> Campaign:
    """Created from the header if it is missing. One that exists must fit the file."""
    campaign = Definitions(redis).get(name)
    if not campaign:
        try:
            terms = Terms(arms=clicks.arms, policy=policy or DEFAULT_POLICY)
        except ValidationError as error:
            raise UserError(f"{clicks.path}: {explain(error)}") from None
        return Campaigns(redis, admin).create(name, terms)
    now = redis_now(redis)
    over = {arm for arm, flight in campaign.flights.items() if flight.status_at(now) == "over"}
    if strangers := {campaign.arms[arm] for arm in campaign.active} - over - set(clicks.arms):
        raise UserError(
            f"the campaign {name!r} has the ad {min(strangers)!r}, which {clicks.path} has no "
            "column for: name another campaign with --campaign"
        )
    if campaign.goal != "clicks":
        raise UserError(
            f"the campaign {name!r} has the goal {campaign.goal}, but {clicks.path} holds only "
            "clicks: name another campaign with --campaign"
        )
    if policy and policy != campaign.policy:
        raise UserError(
            f"the campaign {name!r} runs {campaign.policy}: name another with --campaign, "
            f"or change it with `adbandit campaign set --policy {policy}`"
        )
    return campaign
