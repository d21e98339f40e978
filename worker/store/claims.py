"""What has been proven of a campaign. It is kept beside the definition, which repairs leave."""

from contextlib import suppress

from schemas.campaign import Campaign
from schemas.errors import UnavailableError, UserError
from worker.core.claims import Claims
from worker.store.connection import Connection
from worker.store.definitions import version_tag
from worker.store.keys import campaign_keys


def keep_claims(redis: Connection, campaign: Campaign, read: Claims, found: Claims) -> None:
    """Nothing happens if someone else has changed the campaign or its claims since the reading."""
    if found != read:
        # A report is still of use where Redis is full, or where this user may only read.
        with suppress(UnavailableError, UserError):
            keys = campaign_keys(redis.namespace, campaign.name)
            redis.call("keep_claims", keys, version_tag(campaign), _packed(read), _packed(found))


def _packed(claims: Claims) -> str:
    return claims.model_dump_json(exclude_defaults=True)
