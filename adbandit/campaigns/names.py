"""Names as people type them, on the command line or in a campaign file."""

from collections.abc import Callable

from schemas.errors import UserError
from worker.control.campaigns import Campaigns


def tidy(typed: str, is_stored: Callable[[str], object] = lambda _: False) -> str:
    """Drop outer spaces, unless a name is stored with just those: 0.1.0 let them through."""
    try:
        typed.encode()
    except UnicodeEncodeError:
        raise UserError(f"the name {typed!r} is not text in this terminal's encoding") from None
    name = typed.strip()
    return typed if name != typed and is_stored(typed) else name


def campaign_name(campaigns: Campaigns, typed: str) -> str:
    """The campaign that is meant. Only a name with outer spaces needs the servers."""
    return tidy(typed, campaigns.find)
