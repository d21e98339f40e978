"""The commands that check and repair: check, audit, rebuild, bind and dead-letters."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from adbandit.campaigns.names import campaign_name
from adbandit.cli.connect import connect
from adbandit.cli.options import AsJson, CampaignName, end_like_ctrl_c, failing_with, with_settings
from adbandit.output import terminal
from adbandit.output.masking import Mask
from schemas.errors import UserError
from schemas.settings import Settings
from worker.control.binding import rebind, require_own_namespace
from worker.control.campaigns import Campaigns
from worker.pipeline.dead_letters import DeadLetters
from worker.store.migrations import migrate_if_idle

dead_letters = typer.Typer(
    help="See and retry records that could not be used.", no_args_is_help=True
)

_STYLES = {"ok": "green", "warning": "yellow", "problem": "red"}
_EXAMPLE_LENGTH = 200
_COULD_NOT_CHECK = 2


@with_settings
def check(settings: Settings, as_json: AsJson = False) -> None:
    """Test the settings, servers and topics, and show how records would be read. Writes nothing."""
    from adbandit.check.setup import run_checks

    findings = run_checks(settings)
    ok = all(finding.status != "problem" for finding in findings)
    if as_json:
        terminal.print_json({"ok": ok, "findings": [finding._asdict() for finding in findings]})
    else:
        for status, subject, detail in findings:
            line = terminal.text(f"{status:<8}", _STYLES[status]) + terminal.text(
                f"{subject}: {detail}"
            )
            terminal.out.print(line, soft_wrap=True)
    raise typer.Exit(not ok)


@failing_with(_COULD_NOT_CHECK)
@with_settings
def audit(settings: Settings, name: CampaignName, as_json: AsJson = False) -> None:
    """Recount a campaign from the topics and compare with Redis.

    Exits with 1 on a difference, and with 2 if it could not check.
    """
    from worker.replay.audit import audit as run_audit

    with (
        connect(settings) as (redis, admin),
        terminal.progress_bar("Reading the topics") as on_progress,
    ):
        require_own_namespace(redis, admin)
        campaigns = Campaigns(redis, admin)
        campaign = campaigns.newest(campaign_name(campaigns, name))
        report = run_audit(redis, admin, campaign, on_progress)
    if report.covered_from and not (report.totals.shown or report.differences):
        raise UserError(
            f"no show could be checked: Kafka has the whole history of {campaign.name!r} only "
            f"after {report.covered_from}, and no ad was shown since"
        )
    if as_json:
        lists = {
            "differences": [difference._asdict() for difference in report.differences],
            "contradiction_examples": [each._asdict() for each in report.contradiction_examples],
        }
        terminal.print_json({"ok": not report.differences} | _flat(asdict(report)) | lists)
        raise typer.Exit(bool(report.differences))

    if report.covered_from:
        terminal.say(
            f"Kafka no longer has this campaign's start. Shows from {report.covered_from} on were "
            "recounted; the lifetime counts were only checked against Redis's own timeline, "
            "and those by attribute only against bounds.",
            "yellow",
        )
    if report.unchecked_shows:
        terminal.say(f"{report.unchecked_shows:,} earlier shows were not checked.", "yellow")
    if report.contradictions:
        terminal.say(
            f"{report.contradictions:,} decisions contradict an earlier one, which stands:"
        )
    for each in report.contradiction_examples:
        place = f"partition {each.partition}, offset {each.offset}"
        terminal.say(f"  {each.impression_id} was also given {each.overruled_arm} at {place}")
    for what, in_redis, expected in report.differences:
        terminal.say(f"{what}: Redis has {in_redis:,}, and should have {expected:,}", "red")
    if report.differences:
        cure = "`adbandit rebuild` mends them"
        if report.covered_from:
            cure = "No rebuild can mend them any more, but a backup of Redis from before them can"
        terminal.say(f"Differences: {len(report.differences):,}. {cure}.")
        raise typer.Exit(1)
    terminal.say(f"Redis agrees with the topics: {report.totals}.", "green")


def _flat(fields: dict[str, Any]) -> dict[str, Any]:
    """With each of the totals as a field of its own."""
    totals = fields.pop("totals")
    return fields | dict(totals._asdict())


@with_settings
def rebuild(
    settings: Settings,
    name: Annotated[str | None, typer.Argument(help="The campaign.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Rebuild every campaign.")] = False,
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Go on without history that has expired.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Restore a campaign from the topics. Safe to interrupt, and to run twice."""
    from worker.replay.restore import rebuild as run_rebuild
    from worker.store.health import require_safe_redis

    if (name is None) != everything:
        raise UserError("give either a campaign's name or --all")
    end_like_ctrl_c()
    with (
        connect(settings) as (redis, admin),
        terminal.progress_bar("Reading the topics") as on_progress,
    ):
        require_safe_redis(redis)
        require_own_namespace(redis, admin)
        # Redis may have been away a moment ago, and old state must not be taken for lost.
        migrate_if_idle(redis)
        campaigns = Campaigns(redis, admin)
        if name is None:
            names = [n for n, campaign in campaigns.published().items() if not campaign.deleted]
        else:
            names = [campaign_name(campaigns, name)]
        if not names:
            raise UserError(f"{settings.topics.campaigns} names no campaigns")
        repair = run_rebuild(
            redis, admin, [campaigns.newest(n) for n in names], accept_loss, on_progress
        )
    if as_json and repair.done:
        terminal.print_json({"campaigns": [_flat(result._asdict()) for result in repair.done]})
    for result in () if as_json else repair.done:
        source = "the topics" if result.from_start else "what Redis had and the topics' tail"
        warning = " The counts are marked as incomplete." * result.incomplete
        terminal.say(f"Rebuilt {result.campaign} from {source}: {result.totals}.{warning}")
    for error in repair.refused.values():
        terminal.note(f"error: {error}", "")
    raise typer.Exit(bool(repair.refused))


@with_settings
def bind(settings: Settings, as_json: AsJson = False) -> None:
    """Move the namespace in Redis to these settings' topics, group and Kafka cluster.

    It also takes the topics over from any other Redis whose workers have stopped.
    """
    with connect(settings) as (redis, admin):
        changed = rebind(redis, admin)
        Campaigns(redis, admin).claim()
    if as_json:
        terminal.print_json({"namespace": settings.namespace, "was": changed})
        return
    for what, name in changed.items():
        terminal.say(f"The {what} was {name}.")
    terminal.say(f"The namespace {settings.namespace} is bound to these settings.")


@dead_letters.command("list")
@with_settings
def list_letters(
    settings: Settings,
    examples: Annotated[int, typer.Option(min=0, help="Examples per reason.")] = 3,
    as_json: AsJson = False,
) -> None:
    """Group the dead letters that have not been sent back by reason, with examples.

    The examples hide user ids, attributes and the values of fields that adbandit does not read.
    """
    groups: dict[str, dict[str, Any]] = {}
    with connect(settings) as (_, admin):
        for letter in DeadLetters(admin):
            group = groups.setdefault(
                letter.reason, {"reason": letter.reason, "count": 0, "examples": []}
            )
            group["count"] += 1
            if len(group["examples"]) < examples:
                mask = Mask(settings, letter.source.topic == settings.topics.feedback)
                start = mask(letter.value or b"")[:_EXAMPLE_LENGTH]
                group["examples"].append(
                    letter.source.model_dump() | {"detail": letter.detail, "value": start}
                )
    ranked = sorted(groups.values(), key=lambda group: -group["count"])
    if as_json:
        terminal.print_json({"total": sum(group["count"] for group in ranked), "reasons": ranked})
        return
    if not ranked:
        terminal.say("There are no dead letters.")
    for group in ranked:
        terminal.say(f"{group['reason']}: {group['count']:,}", "bold")
        for example in group["examples"]:
            terminal.say(
                "  {topic}, partition {partition}, offset {offset}: {detail}".format_map(example)
            )
            terminal.say(f"    {example['value']}", "dim")


@dead_letters.command()
@with_settings
def retry(settings: Settings, as_json: AsJson = False) -> None:
    """Send back the dead letters whose cause is fixed. The others stay listed."""
    from worker.pipeline.retry import retry as run_retry

    with (
        connect(settings) as (redis, admin),
        terminal.progress_bar("Reading the topics") as on_progress,
    ):
        require_own_namespace(redis, admin)
        result = run_retry(redis, admin, on_progress)
    if as_json:
        terminal.print_json({"sent_back": result.sent_back, "still_bad": result.still_bad})
    else:
        terminal.say(f"Sent {result.sent_back:,} back. {result.still_bad:,} are still bad.")
    if result.in_repair:
        terminal.note(
            f"{result.in_repair:,} of those that stay listed only met a repair or a change of "
            "their campaign. Retry again.",
            "yellow",
        )
    if result.without_decision:
        terminal.note(
            f"{result.without_decision:,} of those sent back are feedback on an impression for "
            "which Kafka had no decision, and may end as unmatched.",
            "yellow",
        )
