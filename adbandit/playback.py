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
from worker.control.campaigns import Campaigns
from worker.kafka.admin import Admin
from worker.kafka.python_support import classify_errors
from worker.kafka.topics import find_layout
from worker.store.connection import Connection
from worker.store.definitions import Definitions
from worker.store.presence import redis_now
from worker.store.states import read_states

_SILENCE_SECONDS = 5
_COUNTING_PATIENCE_SECONDS = 120
_MOST_ROWS_SHOWN = 25


def campaign_for(
    redis: Connection, admin: Admin, name: str, clicks: ClickFile, policy: PolicyName | None
) -> Campaign:
    """Created from the header if it is missing. One that exists must fit the file."""
    campaign = Definitions(redis).get(name)
    if not campaign:
        try:
            terms = Terms(arms=clicks.arms, policy=policy or DEFAULT_POLICY)
        except ValidationError as error:
            raise UserError(f"{clicks.path}: {explain(error)}") from None
        return Campaigns(redis, admin).create(name, terms)
    now = redis_now(redis)
    over = {arm for arm, flight in campaign.flights.items() if flight.status_at(now) == "over"}
    if strangers := {campaign.arms[arm] for arm in campaign.active} - over - set(clicks.arms):
        raise UserError(
            f"the campaign {name!r} has the ad {min(strangers)!r}, which {clicks.path} has no "
            "column for: name another campaign with --campaign"
        )
    if campaign.goal != "clicks":
        raise UserError(
            f"the campaign {name!r} has the goal {campaign.goal}, but {clicks.path} holds only "
            "clicks: name another campaign with --campaign"
        )
    if policy and policy != campaign.policy:
        raise UserError(
            f"the campaign {name!r} runs {campaign.policy}: name another with --campaign, "
            f"or change it with `adbandit campaign set --policy {policy}`"
        )
    return campaign


def play(
    redis: Connection,
    admin: Admin,
    campaign: Campaign,
    clicks: ClickFile,
    pacing: Pacing,
    on_silence: Callable[[], None],
) -> Score:
    feedback = find_layout(admin).feedback

    def wait_until_counted(offsets: Mapping[int, int]) -> None:
        deadline = time.monotonic() + _COUNTING_PATIENCE_SECONDS
        while offsets:
            applied = read_states(redis, [campaign], ["counts"])[0].applied[feedback.id]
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
        classify_errors(admin.settings),
        closing(Link(admin.settings, campaign.name)) as link,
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
