"""Names as people type them, on the command line or in a campaign file."""

from collections.abc import Callable

from schemas.campaign import Campaign
from schemas.errors import UserError
from worker.campaigns import Campaigns
from worker.servers import Servers


def tidy(typed: str, is_stored: Callable[[str], object] = lambda _: False) -> str:
    """Drop outer spaces, unless a name is stored with just those: 0.1.0 let them through."""
    try:
        typed.encode()
    except UnicodeEncodeError:
        raise UserError(f"the name {typed!r} is not text in this terminal's encoding") from None
    name = typed.strip()
    return typed if name != typed and is_stored(typed) else name


def campaign_name(servers: Servers, typed: str) -> str:
    """The campaign that is meant. Only a name with outer spaces needs the servers."""
    return tidy(typed, lambda name: find_campaign(servers, name))


def find_campaign(servers: Servers, name: str) -> Campaign | None:
    """From Redis, or else from the topic, so that one that Redis has lost can still be named."""
    if stored := servers.definitions.get(name):
        return stored
    copy = published(servers).get(name)
    return None if not copy or copy.deleted else copy


def published(servers: Servers) -> dict[str, Campaign]:
    """The definitions on the campaigns topic. Looking does not create the topic."""
    name = servers.settings.topics.campaigns
    topic = servers.admin.topics([name]).get(name)
    return Campaigns(servers).published(topic) if topic else {}
