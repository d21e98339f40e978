"""The command that writes a campaign's history to a file."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from adbandit.campaigns.names import campaign_name
from adbandit.cli.connect import connect
from adbandit.cli.options import AsJson, CampaignName, end_like_ctrl_c, with_settings
from adbandit.output import terminal
from schemas.settings import Settings
from schemas.times import rfc3339
from worker.control.binding import require_own_namespace
from worker.control.campaigns import Campaigns

if TYPE_CHECKING:
    from adbandit.export.history import Summary


@with_settings
def export(
    settings: Settings,
    name: CampaignName,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A .parquet or .csv file to write.")],
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="From this UTC day, or this time with its zone."),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="To the end of this UTC day, or to before this time."),
    ] = None,
    nested: Annotated[
        bool,
        typer.Option("--nested", help="One Parquet column for all attributes, for BigQuery."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write a row for each ad shown, with its probability, viewer, click and revenue."""
    from adbandit.export.files import replacing, writer_for
    from adbandit.export.history import export_history
    from adbandit.export.period import period

    times, write = period(since, until), writer_for(file, nested)
    end_like_ctrl_c()
    with replacing(file) as draft, connect(settings) as (redis, admin):
        require_own_namespace(redis, admin)
        name = campaign_name(Campaigns(redis, admin), name)
        summary = export_history(
            redis, admin, name, times, partial(write, draft), terminal.progress_bar
        )
    _report(summary, file, as_json)


def _report(summary: "Summary", file: Path, as_json: bool) -> None:
    from worker.replay.totals import Totals

    totals = Totals.of(
        summary.campaign, summary.rows, summary.clicks, summary.conversions, summary.revenue
    )
    covered_from = summary.covered_from and rfc3339(summary.covered_from)
    if as_json:
        terminal.print_json(
            {"campaign": summary.campaign.name, "file": str(file), "covered_from": covered_from}
            | totals._asdict()
            | {
                "open_rows": summary.open_rows,
                "rows_left_out": summary.rows_left_out,
                "rows_without_eligible_arms": summary.rows_without_eligible_arms,
            }
        )
    else:
        terminal.say(f"Wrote {file}: {totals}.", "green")
        if summary.open_rows:
            terminal.say(
                f"Feedback may still arrive for {summary.open_rows:,} of the rows, "
                "which have window_open set."
            )
        if summary.rows_without_eligible_arms:
            terminal.say(
                f"The eligible ads of {summary.rows_without_eligible_arms:,} of the rows were not "
                "recorded, so their eligible_arms is empty."
            )
    if covered_from:
        terminal.note(
            "Kafka's retention has cut this campaign's history. The file is whole only after "
            f"{covered_from}, so its sums can be below those of `adbandit stats`.",
            "yellow",
        )
    if summary.rows_left_out:
        terminal.note(
            f"{summary.rows_left_out:,} earlier rows were left out, since their feedback may have "
            "expired.",
            "yellow",
        )
