"""What the commands that change a campaign have in common."""

from collections.abc import Callable, Mapping
from typing import Any

from adbandit.campaigns.describe import print_campaign
from adbandit.campaigns.names import campaign_name
from adbandit.cli.connect import connect
from schemas.campaign import Campaign
from schemas.settings import Settings
from worker.control.campaigns import Campaigns
from worker.store.presence import redis_now


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def change_and_print(
    settings: Settings,
    name: str,
    changes: Callable[[Campaign], Mapping[str, object]],
    as_json: bool,
) -> None:
    with connect(settings) as (redis, admin):
        campaigns = Campaigns(redis, admin)
        changed = campaigns.change(campaign_name(campaigns, name), changes)
        print_campaign(changed, redis_now(redis), as_json)
