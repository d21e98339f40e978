"""The `campaign` commands that add, pause, schedule and remove ads."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from adbandit.campaigns.names import tidy
from adbandit.cli.changing import change_and_print, given
from adbandit.cli.options import AsJson, CampaignName, with_settings
from schemas import edits
from schemas.campaign import Campaign
from schemas.errors import UserError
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
    _edit(settings, name, partial(edits.add_ad, flight=flight), [arm], as_json)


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
    _edit(settings, name, partial(edits.set_flight, fields=flight, clear=clear), [arm], as_json)


@with_settings
def pause_arm(settings: Settings, name: CampaignName, arm: Arm, as_json: AsJson = False) -> None:
    """Stop showing an ad. Clicks on its earlier shows still count."""
    _edit(settings, name, edits.pause_ad, [arm], as_json)


@with_settings
def resume_arm(settings: Settings, name: CampaignName, arm: Arm, as_json: AsJson = False) -> None:
    """Show a paused ad again."""
    _edit(settings, name, edits.resume_ad, [arm], as_json)


@with_settings
def remove_arm(
    settings: Settings,
    name: CampaignName,
    arms: Annotated[list[str], typer.Argument(metavar="ARM...", help="The ads' names.")],
    as_json: AsJson = False,
) -> None:
    """Retire ads for good. Their totals stay, and clicks on their earlier shows still count."""
    _edit(settings, name, edits.remove_ads, arms, as_json)


def _edit(
    settings: Settings,
    name: str,
    edit: Callable[..., edits.NewTerms],
    typed: list[str],
    as_json: bool,
) -> None:
    def changes(campaign: Campaign) -> edits.NewTerms:
        return edit(campaign, *(tidy(arm, campaign.ads.get) for arm in typed))

    change_and_print(settings, name, changes, as_json)
