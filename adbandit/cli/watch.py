"""What operators watch: stats and the dashboard."""

import time
from contextlib import suppress
from datetime import date, datetime
from functools import partial
from typing import Annotated, Any

import typer
from rich.live import Live

from adbandit.campaigns.names import campaign_name
from adbandit.cli.connect import connect
from adbandit.cli.options import AsJson, end_like_ctrl_c, with_settings
from adbandit.output import terminal
from schemas.errors import UnavailableError, UserError
from schemas.settings import Settings
from worker.control.campaigns import Campaigns, lost_campaign, no_such_campaign
from worker.store.claims import keep_claims
from worker.store.definitions import Definitions
from worker.store.draft import read_repairs
from worker.store.states import read_states

Day = Annotated[
    datetime | None,
    typer.Option(formats=["%Y-%m-%d"], help="Report by UTC day, this one included."),
]


@with_settings
def stats(
    settings: Settings,
    name: Annotated[str | None, typer.Argument(help="The campaign.", show_default="all")] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Update each second.")] = False,
    since: Day = None,
    until: Day = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="ATTRIBUTE", help="Report each value of `segment` or an attribute."),
    ] = None,
    removed: Annotated[bool, typer.Option("--removed", help="List removed ads too.")] = False,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print one row per ad as CSV.")] = False,
) -> None:
    """Show each ad's counts, rate and chance of being best, and the pipeline's lag."""
    from adbandit.report import render, spreadsheet
    from adbandit.report.breakdowns import why_no_breakdown
    from adbandit.report.campaign import campaign_report, daily_report
    from adbandit.report.pipeline import lost_campaigns, pipeline_report
    from adbandit.report.warnings import crossed_campaigns, with_outside_warnings

    if as_csv and (as_json or watch):
        raise UserError("--csv goes with neither --json nor --watch")
    if by is not None and (name is None or since or until):
        raise UserError("--by needs a campaign's name, and goes with neither --since nor --until")
    days = (since.date() if since else date.min, until.date() if until else date.max)
    if days[0] > days[1]:
        raise UserError("--since is after --until")

    def read_reports() -> list[dict[str, Any]]:
        campaigns = Definitions(redis).all()
        if name is not None and name not in campaigns:
            is_lost = name in lost_campaigns(redis, on_topic)["lost_campaigns"]
            raise lost_campaign(name) if is_lost else no_such_campaign(name)
        wanted = list(campaigns.values()) if name is None else [campaigns[name]]
        if by is not None and (why := why_no_breakdown(wanted[0], by)):
            raise UserError(f"--by: {why}")
        names, states = [campaign.name for campaign in wanted], read_states(redis, wanted)
        pairs = zip(wanted, states, strict=True)
        if since or until:
            return [daily_report(*pair, *days, removed) for pair in pairs]
        keep = partial(keep_claims, redis)
        reports = [campaign_report(*pair, by, removed, keep) for pair in pairs]
        if name is not None:
            # The warning about crossed campaigns needs the others' outcomes too.
            states = read_states(redis, list(campaigns.values()), ["totals", "counts"])
        crossed = crossed_campaigns(dict(zip(campaigns, states, strict=True)))
        return [
            with_outside_warnings(report, repair.fence, crossed)
            for report, repair in zip(reports, read_repairs(redis, names), strict=True)
        ]

    def show(display: Any) -> None:
        reports = read_reports()
        pipeline = pipeline_report(redis, admin, on_topic)
        if as_json:
            terminal.print_json(({"campaigns": reports} if name is None else reports[0]) | pipeline)
        else:
            display(render.as_tables(reports, pipeline))

    with connect(settings) as (redis, admin):
        on_topic = Campaigns(redis, admin)
        name = name if name is None else campaign_name(on_topic, name)
        if as_csv:
            spreadsheet.write_csv(
                read_reports(), "days" if since or until else "by" if by else "arms"
            )
            return
        if not watch:
            show(terminal.out.print)
            return
        end_like_ctrl_c()
        console = terminal.err if as_json else terminal.out
        with suppress(KeyboardInterrupt), Live(console=console, redirect_stdout=False) as live:
            display = live.update if console.is_terminal else console.print
            while True:
                try:
                    show(display)
                except UnavailableError as error:
                    display(terminal.text(error, "yellow"))
                time.sleep(1)


@with_settings
def dashboard(
    settings: Settings,
    host: Annotated[
        str, typer.Option(help="It has no login, so widen this with care.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8080,
    allow_host: Annotated[
        list[str] | None, typer.Option(help="A host name that browsers use, besides localhost.")
    ] = None,
) -> None:
    """Serve a read-only web page of the campaigns, until Ctrl-C."""
    from adbandit.dashboard.server import open_dashboard
    from adbandit.gateway.web import listen, url_of

    end_like_ctrl_c()
    with (
        suppress(KeyboardInterrupt),
        listen(host, port) as listener,
        connect(settings) as (redis, _),
        open_dashboard(redis, settings, listener, [host, *(allow_host or [])]) as serving,
    ):
        terminal.say(f"The dashboard is at {url_of(listener)}")
        serving.result()
