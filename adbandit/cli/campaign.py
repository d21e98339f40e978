"""The `campaign` commands."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from adbandit import terminal
from adbandit.attributes import describe_attributes, read_attributes
from adbandit.campaign_file import (
    describe_changes,
    read_campaign_file,
    running_campaigns,
)
from adbandit.cli.options import AsJson, CampaignName, Policy, with_settings
from adbandit.connect import connect
from adbandit.names import campaign_name, tidy
from schemas.campaign import Campaign, Terms
from schemas.errors import UnavailableError, UserError, explain
from schemas.settings import Settings
from worker.control.campaigns import Campaigns, no_such_campaign
from worker.kafka.topics import find_layout
from worker.store.definitions import Definitions

app = typer.Typer(help="Create and change campaigns, with no restart.", no_args_is_help=True)

Arm = Annotated[str, typer.Argument(metavar="ARM", help="The ad's name.")]
Window = Annotated[
    str | None, typer.Option(help="How long after a show a click counts, such as 30m.")
]
MaxAge = Annotated[
    str | None,
    typer.Option(help="The wait after which an impression is stale, such as 5m or 250ms."),
]
Holdout = Annotated[
    float | None,
    typer.Option(help="The share, from 0 to 1, that gets an even split to measure lift."),
]
Attributes = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ATTRIBUTE",
        help="An attribute of viewers to learn from: a category such as device, or a number with "
        "its edges, such as age=18,25,35,50. Give this once for each.",
    ),
]


@app.command()
@with_settings
def create(
    settings: Settings,
    name: CampaignName,
    arm: Annotated[list[str], typer.Option(help="An ad. Give this once for each.")],
    policy: Policy = None,
    window: Window = "30m",
    max_age: MaxAge = "5m",
    holdout: Holdout = 0,
    context: Attributes = None,
    as_json: AsJson = False,
) -> None:
    """Create a campaign."""
    arms = [tidy(typed) for typed in arm]
    given = _given(policy=policy, window=window, max_age=max_age, holdout=holdout)
    try:
        terms = Terms(arms=arms, context=read_attributes(context or ()), **given)
    except ValidationError as error:
        raise UserError(explain(error)) from None
    with connect(settings) as (redis, admin):
        find_layout(admin, create=True)
        campaigns = Campaigns(redis, admin)
        _print(campaigns.create(campaign_name(campaigns, name), terms), as_json)


@app.command("list")
@with_settings
def list_campaigns(settings: Settings, as_json: AsJson = False) -> None:
    """List the campaigns."""
    with connect(settings) as (redis, _):
        campaigns = list(Definitions(redis).all().values())
    if as_json:
        terminal.print_json([_public(campaign) for campaign in campaigns])
    elif not campaigns:
        terminal.say("There are no campaigns.")
    else:
        table = terminal.table(
            "Campaign",
            "Policy",
            "Ads",
            "Paused",
            "Attributes",
            "Window",
            "Max age",
            "Holdout",
            left=2,
        )
        for c in map(_public, campaigns):
            cells = (
                c["name"],
                c["policy"],
                len(c["arms"]),
                len(c["paused"]),
                len(c["context"]),
                c["window"],
                c["max_age"],
                f"{c['holdout'] * 100:.10g}%",
            )
            table.add_row(*map(terminal.text, cells))
        terminal.out.print(table)


@app.command()
@with_settings
def show(settings: Settings, name: CampaignName, as_json: AsJson = False) -> None:
    """Show a campaign's definition."""
    with connect(settings) as (redis, admin):
        name = campaign_name(Campaigns(redis, admin), name)
        if not (campaign := Definitions(redis).get(name)):
            raise no_such_campaign(name)
    _print(campaign, as_json)


@app.command("set")
@with_settings
def set_terms(
    settings: Settings,
    name: CampaignName,
    policy: Policy = None,
    window: Window = None,
    max_age: MaxAge = None,
    holdout: Holdout = None,
    context: Attributes = None,
    no_context: Annotated[bool, typer.Option("--no-context", help="Drop every attribute.")] = False,
    as_json: AsJson = False,
) -> None:
    """Change the policy, window, max age, holdout or context. The statistics stay.

    The attributes given with --context replace all that the campaign had.
    """
    changes = _given(policy=policy, window=window, max_age=max_age, holdout=holdout)
    if context and no_context:
        raise UserError("give either --context or --no-context")
    if context or no_context:
        changes["context"] = read_attributes(context or ())
    if not changes:
        raise UserError(
            "give at least one of --policy, --window, --max-age, --holdout and --context"
        )
    _change(settings, name, lambda _: changes, as_json)


@app.command()
@with_settings
def add_arm(settings: Settings, name: CampaignName, arm: Arm, as_json: AsJson = False) -> None:
    """Add an ad."""

    def changes(campaign: Campaign) -> dict[str, list[str]]:
        new = tidy(arm, campaign.arms.__contains__)
        if new in campaign.arms:
            raise UserError(f"the campaign {campaign.name!r} has the arm {new!r} already")
        return {"arms": [*campaign.arms, new]}

    _change(settings, name, changes, as_json)


@app.command()
@with_settings
def pause_arm(settings: Settings, name: CampaignName, arm: Arm, as_json: AsJson = False) -> None:
    """Stop showing an ad. Clicks on its earlier shows still count."""
    _change(settings, name, partial(_set_paused, arm, True), as_json)


@app.command()
@with_settings
def resume_arm(settings: Settings, name: CampaignName, arm: Arm, as_json: AsJson = False) -> None:
    """Show a paused ad again."""
    _change(settings, name, partial(_set_paused, arm, False), as_json)


@app.command()
@with_settings
def delete(
    settings: Settings,
    name: CampaignName,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete a campaign and its statistics."""
    with connect(settings) as (redis, admin):
        campaigns = Campaigns(redis, admin)
        name = campaign_name(campaigns, name)
        campaigns.newest(name)
        if not yes:
            print(
                f"Delete {name!r} and its statistics for good? [y/N] ",
                end="",
                file=sys.stderr,
                flush=True,
            )
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise UserError("nothing was deleted; answer y, or pass --yes")
        campaigns.delete(name)
    if as_json:
        terminal.print_json({"deleted": name})
    else:
        terminal.say(f"Deleted {name}.")


@app.command()
@with_settings
def apply(
    settings: Settings,
    file: Annotated[Path, typer.Argument(help="A TOML file with one table per campaign.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show what would change.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Make campaigns match a file. Those that it does not name are left alone."""
    with connect(settings, may_migrate=not dry_run) as (redis, admin):
        campaigns = Campaigns(redis, admin)
        wanted = read_campaign_file(file, campaigns.find)
        running = running_campaigns(
            wanted, Definitions(redis).load(wanted), campaigns.published_if_any()
        )
        plan = {name: describe_changes(running.get(name), terms) for name, terms in wanted.items()}
        plan = {name: changes for name, changes in plan.items() if changes}
        # The JSON says that the plan was applied, so it has to wait until that is true.
        tell = terminal.note if as_json else terminal.say
        for name, changes in plan.items():
            tell(f"{name}: {'; '.join(changes)}")
        if not dry_run:
            find_layout(admin, create=True)
            _carry_out(campaigns, {name: wanted[name] for name in plan}, running)
    if as_json:
        terminal.print_json({"changes": plan, "applied": not dry_run})
    elif dry_run or not plan:
        terminal.say("Nothing was changed.")
    else:
        terminal.say("Applied.")


def _carry_out(
    campaigns: Campaigns, wanted: Mapping[str, Terms], running: Mapping[str, Campaign]
) -> None:
    for name, terms in wanted.items():
        try:
            if name in running:
                campaigns.change(name, partial(Campaign.merged_terms, wanted=terms))
            else:
                campaigns.create(name, terms)
        except (UserError, UnavailableError):
            terminal.note(f"Stopped at {name}. Apply the file again to finish.", "yellow")
            raise


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _set_paused(typed: str, paused: bool, campaign: Campaign) -> dict[str, list[str]]:
    arm = tidy(typed, campaign.arms.__contains__)
    if arm not in campaign.arms:
        raise UserError(f"the campaign {campaign.name!r} has no arm {arm!r}")
    return {"paused": [a for a in campaign.arms if (paused if a == arm else a in campaign.paused)]}


def _change(
    settings: Settings,
    name: str,
    changes: Callable[[Campaign], Mapping[str, object]],
    as_json: bool,
) -> None:
    with connect(settings) as (redis, admin):
        campaigns = Campaigns(redis, admin)
        _print(campaigns.change(campaign_name(campaigns, name), changes), as_json)


def _public(campaign: Campaign) -> dict[str, Any]:
    return {"name": campaign.name} | campaign.model_dump(exclude={"starts", "deleted", "revision"})


def _print(campaign: Campaign, as_json: bool) -> None:
    fields = _public(campaign)
    if as_json:
        terminal.print_json(fields)
        return
    terms = "{name}: policy {policy}, window {window}, max age {max_age}, holdout {holdout:g}"
    terminal.say(terms.format_map(fields), "bold")
    if campaign.context:
        terminal.say(f"context: {'; '.join(describe_attributes(campaign.context).values())}")
    for arm in campaign.arms:
        terminal.say(f"  {arm}{' (paused)' * (arm in campaign.paused)}")
