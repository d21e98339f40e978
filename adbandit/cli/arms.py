"""The `campaign` commands that add, pause, schedule and remove ads."""

from functools import partial
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from adbandit.cli.changing import change_and_print, given
from adbandit.cli.options import AsJson, CampaignName, with_settings
from adbandit.names import tidy
from schemas.campaign import Campaign, removed_for_good
from schemas.errors import UserError, explain
from schemas.flights import Flight
from schemas.settings import Settings

Arm = Annotated[str, typer.Argument(metavar="ARM", help="The ad's name.")]
Starts = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Show it from then, such as 2027-03-01T09:00:00+01:00."),
]
Ends = Annotated[str | None, typer.Option(metavar="TIME", help="Stop showing it then.")]
MinShare = Annotated[
    float | None, typer.Option(help="Its least share of the draws while it runs, from 0 to 1.")
]


@with_settings
def add_arm(
    settings: Settings,
    name: CampaignName,
    arm: Arm,
    starts: Starts = None,
    ends: Ends = None,
    min_share: MinShare = None,
    as_json: AsJson = False,
) -> None:
    """Add an ad."""
    flight = given(starts=starts, ends=ends, min_share=min_share)

    def changes(campaign: Campaign) -> dict[str, object]:
        new = tidy(arm, campaign.arms.__contains__)
        if new in campaign.removed:
            raise UserError(removed_for_good(new))
        if new in campaign.arms:
            raise UserError(f"the campaign {campaign.name!r} has the arm {new!r} already")
        return {"arms": [*campaign.arms, new], "flights": _flights_with(campaign, new, flight)}

    change_and_print(settings, name, changes, as_json)


@with_settings
def set_flight(
    settings: Settings,
    name: CampaignName,
    arm: Arm,
    starts: Starts = None,
    ends: Ends = None,
    min_share: MinShare = None,
    clear: Annotated[
        bool, typer.Option("--clear", help="Drop all of its flight that is not given here.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Change when an ad runs, or its least share."""
    flight = given(starts=starts, ends=ends, min_share=min_share)
    if not (flight or clear):
        raise UserError("give at least one of --starts, --ends, --min-share and --clear")

    def changes(campaign: Campaign) -> dict[str, object]:
        own = _kept_arm(campaign, arm)
        before = Flight() if clear else campaign.flights.get(own, Flight())
        return {"flights": _flights_with(campaign, own, before.model_dump() | flight)}

    change_and_print(settings, name, changes, as_json)


@with_settings
def pause_arm(settings: Settings, name: CampaignName, arm: Arm, as_json: AsJson = False) -> None:
    """Stop showing an ad. Clicks on its earlier shows still count."""
    change_and_print(settings, name, partial(_set_paused, arm, True), as_json)


@with_settings
def resume_arm(settings: Settings, name: CampaignName, arm: Arm, as_json: AsJson = False) -> None:
    """Show a paused ad again."""
    change_and_print(settings, name, partial(_set_paused, arm, False), as_json)


@with_settings
def remove_arm(
    settings: Settings,
    name: CampaignName,
    arms: Annotated[list[str], typer.Argument(metavar="ARM...", help="The ads' names.")],
    as_json: AsJson = False,
) -> None:
    """Retire ads for good. Their totals stay, and clicks on their earlier shows still count."""

    def changes(campaign: Campaign) -> dict[str, object]:
        return {"removed": [*campaign.removed, *(_known_arm(campaign, arm) for arm in arms)]}

    change_and_print(settings, name, changes, as_json)


def _known_arm(campaign: Campaign, typed: str) -> str:
    arm = tidy(typed, campaign.arms.__contains__)
    if arm not in campaign.arm_index:
        raise UserError(f"the campaign {campaign.name!r} has no arm {arm!r}")
    return arm


def _kept_arm(campaign: Campaign, typed: str) -> str:
    if (arm := _known_arm(campaign, typed)) in campaign.removed:
        raise UserError(removed_for_good(arm))
    return arm


def _set_paused(typed: str, paused: bool, campaign: Campaign) -> dict[str, list[str]]:
    arm = _known_arm(campaign, typed) if paused else _kept_arm(campaign, typed)
    others = set(campaign.paused)
    return {"paused": [a for a in campaign.arms if (paused if a == arm else a in others)]}


def _flights_with(campaign: Campaign, arm: str, fields: dict[str, Any]) -> dict[str, Flight]:
    try:
        flights = campaign.flights | {arm: Flight.model_validate(fields)}
    except ValidationError as error:
        raise UserError(explain(error)) from None
    if flights[arm] == Flight():
        del flights[arm]
    return flights
