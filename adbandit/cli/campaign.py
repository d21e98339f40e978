"""The `campaign` commands. Those about single ads are in arms.py."""

import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from adbandit.campaigns.attributes import read_attributes
from adbandit.campaigns.describe import campaign_as_json, campaigns_table, print_campaign
from adbandit.campaigns.file import (
    describe_changes,
    read_campaign_file,
    running_campaigns,
    terms_to_apply,
)
from adbandit.campaigns.names import campaign_name, tidy
from adbandit.cli import arms
from adbandit.cli.changing import change_and_print, given
from adbandit.cli.connect import connect
from adbandit.cli.options import AsJson, CampaignName, Policy, with_settings
from adbandit.output import terminal
from schemas.campaign import Campaign, Goal, Terms
from schemas.errors import UnavailableError, UserError, explain
from schemas.settings import Settings
from worker.control.campaigns import Campaigns, no_such_campaign
from worker.kafka.topics import find_layout
from worker.store.definitions import Definitions
from worker.store.presence import redis_now

app = typer.Typer(help="Create and change campaigns, with no restart.", no_args_is_help=True)

GoalOption = Annotated[
    Goal | None, typer.Option(help="What the policy maximises, and the winner goes by.")
]
ConversionWindow = Annotated[
    str | None,
    typer.Option(
        help="How long after a show a clicked ad earns conversions, such as 7d. Unless set, it "
        "is 24h if the goal needs one, and otherwise conversions are skipped."
    ),
]
CurrencyOption = Annotated[
    str | None,
    typer.Option(help="Labels the revenue, such as EUR. An order in another currency is refused."),
]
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
Prove = Annotated[
    bool | None,
    typer.Option("--prove/--no-prove", help="Spend some traffic until there is a winner or a tie."),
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
    goal: GoalOption = "clicks",
    window: Window = "30m",
    conversion_window: ConversionWindow = None,
    currency: CurrencyOption = None,
    max_age: MaxAge = "5m",
    holdout: Holdout = 0,
    prove: Prove = False,
    context: Attributes = None,
    as_json: AsJson = False,
) -> None:
    """Create a campaign."""
    options = given(policy=policy, goal=goal, window=window, max_age=max_age, holdout=holdout)
    options |= given(conversion_window=conversion_window, currency=currency, prove=prove)
    try:
        terms = Terms(arms=list(map(tidy, arm)), context=read_attributes(context or ()), **options)
    except ValidationError as error:
        raise UserError(explain(error)) from None
    with connect(settings) as (redis, admin):
        find_layout(admin, create=True)
        campaigns = Campaigns(redis, admin)
        created = campaigns.create(campaign_name(campaigns, name), terms)
        print_campaign(created, redis_now(redis), as_json)


@app.command("list")
@with_settings
def list_campaigns(settings: Settings, as_json: AsJson = False) -> None:
    """List the campaigns."""
    with connect(settings) as (redis, _):
        campaigns, now = list(Definitions(redis).all().values()), redis_now(redis)
    if as_json:
        terminal.print_json([campaign_as_json(campaign, now) for campaign in campaigns])
    elif not campaigns:
        terminal.say("There are no campaigns.")
    else:
        terminal.out.print(campaigns_table(campaigns, now))


@app.command()
@with_settings
def show(settings: Settings, name: CampaignName, as_json: AsJson = False) -> None:
    """Show a campaign's definition."""
    with connect(settings) as (redis, admin):
        name = campaign_name(Campaigns(redis, admin), name)
        if not (campaign := Definitions(redis).get(name)):
            raise no_such_campaign(name)
        print_campaign(campaign, redis_now(redis), as_json)


@app.command("set")
@with_settings
def set_terms(
    settings: Settings,
    name: CampaignName,
    policy: Policy = None,
    goal: GoalOption = None,
    window: Window = None,
    conversion_window: ConversionWindow = None,
    no_conversion_window: Annotated[
        bool, typer.Option("--no-conversion-window", help="Skip conversions again.")
    ] = False,
    currency: CurrencyOption = None,
    no_currency: Annotated[bool, typer.Option("--no-currency", help="Drop the currency.")] = False,
    max_age: MaxAge = None,
    holdout: Holdout = None,
    prove: Prove = None,
    context: Attributes = None,
    no_context: Annotated[bool, typer.Option("--no-context", help="Drop every attribute.")] = False,
    as_json: AsJson = False,
) -> None:
    """Change any of a campaign's terms apart from its ads. The statistics stay.

    The attributes given with --context replace all that the campaign had.
    """
    terms = given(policy=policy, goal=goal, window=window, max_age=max_age, holdout=holdout)
    terms |= given(prove=prove)
    if conversion_window is not None and no_conversion_window:
        raise UserError("give either --conversion-window or --no-conversion-window")
    if conversion_window is not None or no_conversion_window:
        terms["conversion_window"] = conversion_window
    if currency is not None and no_currency:
        raise UserError("give either --currency or --no-currency")
    if currency is not None or no_currency:
        terms["currency"] = currency
    if context and no_context:
        raise UserError("give either --context or --no-context")
    if context or no_context:
        terms["context"] = read_attributes(context or ())
    if not terms:
        raise UserError(
            "give at least one of --policy, --goal, --window, --conversion-window, --currency, "
            "--max-age, --holdout, --prove and --context"
        )

    def changes(campaign: Campaign) -> dict[str, Any]:
        if no_conversion_window and (wanted := goal or campaign.goal) != "clicks":
            raise UserError(
                f"the goal {wanted} needs a conversion window: to skip conversions, "
                "give --goal clicks too"
            )
        return terms

    change_and_print(settings, name, changes, as_json)


for command in (arms.add_arm, arms.set_flight, arms.pause_arm, arms.resume_arm, arms.remove_arm):
    app.command()(command)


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
                campaigns.change(name, partial(terms_to_apply, wanted=terms))
            else:
                campaigns.create(name, terms)
        except (UserError, UnavailableError):
            terminal.note(f"Stopped at {name}. Apply the file again to finish.", "yellow")
            raise
