"""Running the producer against a campaign, and showing how it goes."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from pydantic import ValidationError
from rich.console import Group, RenderableType
from rich.live import Live

from adbandit import terminal
from producer.click_file import ClickFile
from producer.link import Link
from producer.replay import Pacing, Replay, Score
from schemas.campaign import DEFAULT_POLICY, Campaign, PolicyName, Terms
from schemas.errors import UnavailableError, UserError, explain
from worker.campaigns import Campaigns
from worker.kafka.python_support import sorted_errors
from worker.servers import Servers
from worker.store.snapshot import read_snapshots

_SILENCE_SECONDS = 5
_COUNTING_PATIENCE_SECONDS = 120
_MOST_ROWS_SHOWN = 25


def campaign_for(
    servers: Servers, name: str, clicks: ClickFile, policy: PolicyName | None
) -> Campaign:
    """Created from the header if it is missing. One that exists must fit the file."""
    campaign = servers.definitions.get(name)
    if not campaign:
        try:
            terms = Terms(arms=clicks.arms, policy=policy or DEFAULT_POLICY)
        except ValidationError as error:
            raise UserError(f"{clicks.path}: {explain(error)}") from None
        return Campaigns(servers).create(name, terms)
    if strangers := set(campaign.arms) - set(campaign.paused) - set(clicks.arms):
        raise UserError(
            f"the campaign {name!r} has the ad {min(strangers)!r}, which {clicks.path} has no "
            "column for: name another campaign with --campaign"
        )
    if policy and policy != campaign.policy:
        raise UserError(
            f"the campaign {name!r} runs {campaign.policy}: name another with --campaign, "
            f"or change it with `adbandit campaign set --policy {policy}`"
        )
    return campaign


def play(
    servers: Servers,
    campaign: Campaign,
    clicks: ClickFile,
    pacing: Pacing,
    on_silence: Callable[[], None],
) -> Score:
    feedback = servers.layout().feedback

    def wait_until_counted(offsets: Mapping[int, int]) -> None:
        fields = [f"offset:{feedback.id}:{partition}" for partition in offsets]
        deadline = time.monotonic() + _COUNTING_PATIENCE_SECONDS
        while offsets:
            applied = read_snapshots(servers.redis, [campaign], fields)[0].applied(feedback.id)
            if all(applied.get(partition, -1) >= offset for partition, offset in offsets.items()):
                return
            if time.monotonic() > deadline:
                raise UnavailableError("no worker is counting the clicks")
            time.sleep(0.0005)

    was_silent, drawn_at, tenths = False, 0.0, 0

    def on_progress(score: Score) -> None:
        nonlocal was_silent, drawn_at, tenths
        silent = score.silent_seconds > _SILENCE_SECONDS
        if silent and not was_silent:
            on_silence()
        was_silent = silent
        if not terminal.err.is_terminal:
            if score.answered * 10 // score.rows > tenths:
                tenths = score.answered * 10 // score.rows
                terminal.note(_progress_line(score))
        elif time.monotonic() > drawn_at + 0.2:
            live.update(Group(_table(score), terminal.text(_progress_line(score))), refresh=True)
            drawn_at = time.monotonic()

    with (
        sorted_errors(servers.settings),
        closing(Link(servers.settings, campaign.name)) as link,
        Live(console=terminal.err, transient=True, auto_refresh=False) as live,
    ):
        return Replay(clicks, link, pacing, wait_until_counted).run(on_progress)


def print_result(score: Score, campaign: Campaign, as_json: bool) -> None:
    won, even = score.clicks.total(), score.possible.total() / len(score.arms)
    best = max(score.arms, key=score.possible.__getitem__)
    if as_json:
        result: dict[str, Any] = {"impressions": score.answered, "clicks": won}
        result["arms"] = [
            {"arm": arm, "shown": score.shown[arm], "clicks": score.clicks[arm]}
            for arm in score.arms
        ]
        result |= {"campaign": campaign.name, "policy": campaign.policy, "even_split": even}
        terminal.print_json(result | {"best_arm": best, "best_arm_clicks": score.possible[best]})
        return
    terminal.out.print(_table(score))
    terminal.say("")
    terminal.say(
        f"{campaign.policy} won {won:,} clicks from {score.answered:,} impressions.", "bold"
    )
    terminal.say(f"An even split would win {even:,.0f}.")
    terminal.say(f"The best single ad, {best}, would win {score.possible[best]:,}.")


def _progress_line(score: Score) -> str:
    return f"{score.answered:,} of {score.rows:,} impressions, {score.clicks.total():,} clicks"


def _table(score: Score) -> RenderableType:
    table = terminal.table("Ad", "Shown", "Clicks", "Rate", "")
    # Spelled out, each block would take six characters.
    block = "#" if terminal.out.options.ascii_only else "█"
    most = max(score.shown.values(), default=1)
    busiest = set(sorted(score.arms, key=lambda arm: -score.shown[arm])[:_MOST_ROWS_SHOWN])
    for arm in filter(busiest.__contains__, score.arms):
        shown, clicks = score.shown[arm], score.clicks[arm]
        rate = f"{clicks / shown:.1%}" if shown else ""
        bar = terminal.text(block * round(30 * shown / most), "cyan")
        table.add_row(terminal.text(arm), f"{shown:,}", f"{clicks:,}", rate, bar)
    table.columns[-1].justify = "left"
    if hidden := len(score.arms) - len(busiest):
        table.caption = f"and {hidden:,} ads that were shown less"
    return table
