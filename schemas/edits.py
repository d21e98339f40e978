"""The edits of a campaign, for the command, the campaign file and `Bandit` alike.

Each gives the terms to pass to `Campaign.revised`, and raises ValueError if it cannot be made.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, Field

from schemas.campaign import Ad, Campaign, Terms
from schemas.flights import NO_FLIGHT, Flight
from schemas.values import Name

NewTerms = dict[str, Any]


def add_ad(campaign: Campaign, name: str, flight: Mapping[str, Any]) -> NewTerms:
    if name in campaign.removed:
        raise ValueError(_removed_for_good(name))
    if name in campaign.ads:
        raise ValueError(f"the campaign {campaign.name!r} has the arm {name!r} already")
    return _with_ads(campaign, [Ad(name, flight=Flight.model_validate(flight))])


def set_flight(campaign: Campaign, name: str, fields: Mapping[str, Any], clear: bool) -> NewTerms:
    """The fields that are not given stay as they are, unless they are to be cleared."""
    ad = _kept_ad(campaign, name)
    flight = Flight.model_validate({**({} if clear else ad.flight.model_dump()), **fields})
    return _with_ads(campaign, [ad._replace(flight=flight)])


def pause_ad(campaign: Campaign, name: str) -> NewTerms:
    return _with_ads(campaign, [_known_ad(campaign, name)._replace(status="paused")])


def resume_ad(campaign: Campaign, name: str) -> NewTerms:
    return _with_ads(campaign, [_kept_ad(campaign, name)._replace(status="active")])


def remove_ads(campaign: Campaign, *names: str) -> NewTerms:
    return _with_ads(campaign, [Ad(_known_ad(campaign, name).name, "removed") for name in names])


def replace_terms(campaign: Campaign, wanted: Terms) -> NewTerms:
    """An ad that `wanted` leaves out is paused, so that it keeps its counts and its clicks."""
    active = [ad.name for ad in wanted.ads.values() if ad.status == "active"]
    _require_not_removed(campaign, "arms", active)
    left_out = [Ad(name, "paused") for name in campaign.arms if name not in wanted.ads]
    return wanted.model_dump() | _with_ads(campaign, [*left_out, *wanted.ads.values()])


class _Lists(BaseModel):
    """The terms that must be read before the others can be put together."""

    arms: list[Name] = Field([], min_length=1)
    paused: list[Name]
    removed: list[Name] = []
    flights: dict[Name, Any] = {}


def change_terms(
    campaign: Campaign, terms: Mapping[str, Any], left_out: Iterable[str]
) -> tuple[NewTerms, list[str]]:
    """As `replace_terms`, where those that are not given stay as they are.

    `left_out` are the ads that are paused only because an earlier list lacked them, and that run
    again as soon as they are listed. The second result is the same for the next change.
    """
    unlisted = {*campaign.removed, *left_out}
    paused = [name for name in campaign.paused if name not in unlisted]
    lists = _Lists.model_validate({"paused": paused, **terms})
    _require_not_removed(campaign, "arms", {*lists.arms} - {*lists.paused, *lists.removed})
    _require_not_removed(campaign, "flights", lists.flights.keys() - lists.removed)
    listed = {*lists.arms} or {*campaign.arms} - unlisted
    left_out = [name for name in campaign.arms if name not in listed]
    wanted = {**campaign.model_dump(include={*Terms.model_fields}), **terms} | {
        "arms": [*lists.arms, *left_out] if lists.arms else campaign.arms,
        "paused": [*lists.paused, *left_out],
        "removed": [*campaign.removed, *lists.removed],
    }
    return replace_terms(campaign, Terms.model_validate(wanted)), left_out


def _with_ads(campaign: Campaign, changed: Iterable[Ad]) -> NewTerms:
    """A new ad joins at the end, since counts go by an ad's number. A removed one stays so."""
    was_removed = {*campaign.removed}
    by_name = {ad.name: ad for ad in changed if ad.name not in was_removed}
    ads = (campaign.ads | by_name).values()
    return {
        "arms": [ad.name for ad in ads],
        "paused": [ad.name for ad in ads if ad.status == "paused"],
        "removed": [*campaign.removed, *(n for n, ad in by_name.items() if ad.status == "removed")],
        "flights": {ad.name: ad.flight for ad in ads if ad.flight != NO_FLIGHT},
    }


def _known_ad(campaign: Campaign, name: str) -> Ad:
    if name not in campaign.ads:
        raise ValueError(f"the campaign {campaign.name!r} has no arm {name!r}")
    return campaign.ads[name]


def _kept_ad(campaign: Campaign, name: str) -> Ad:
    if (ad := _known_ad(campaign, name)).status == "removed":
        raise ValueError(_removed_for_good(name))
    return ad


def _require_not_removed(campaign: Campaign, term: str, names: Iterable[str]) -> None:
    if back := {*names}.intersection(campaign.removed):
        raise ValueError(f"{term}: {_removed_for_good(min(back))}")


def _removed_for_good(name: str) -> str:
    return f"{name!r} was removed for good and cannot come back. A new ad needs a new name"
