"""Running the producer against a campaign, and showing how it goes."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext, suppress
from typing import Any

from rich.console import Group, RenderableType
from rich.live import Live

from adbandit.demo.programmes import Programme
from adbandit.output import terminal
from producer.link import KafkaLink
from producer.replay import Pacing, Replay, Score
from schemas.campaign import Campaign
from schemas.errors import UnavailableError
from worker.kafka.admin import Admin
from worker.kafka.python_support import classify_errors
from worker.kafka.topics import find_layout
from worker.store.connection import Connection
from worker.store.states import read_states

_SILENCE_SECONDS = 5
_COUNTING_PATIENCE_SECONDS = 120
_MOST_ROWS_SHOWN = 25


def play(
    redis: Connection,
    admin: Admin,
    programme: Programme,
    pacing: Pacing,
    on_silence: Callable[[], None],
) -> None:
    """A programme that has no end returns at Ctrl-C."""
    feedback = find_layout(admin).feedback

    def wait_until_counted(offsets: Mapping[int, int]) -> None:
        deadline = time.monotonic() + _COUNTING_PATIENCE_SECONDS
        while offsets:
            states = read_states(redis, programme.campaigns, ["counts"])
            applied = [state.applied[feedback.id] for state in states]
            if all(
                any(own.get(p, -1) >= offset for own in applied) for p, offset in offsets.items()
            ):
                return
            if time.monotonic() > deadline:
                raise UnavailableError("no worker is counting the clicks")
            time.sleep(0.0005)

    is_endless = programme.score.rows is None
    was_silent, drawn_at, noted = False, 0.0, 0

    def on_progress(score: Score) -> None:
        nonlocal was_silent, drawn_at, noted
        silent = score.silent_seconds > _SILENCE_SECONDS
        if silent and not was_silent:
            on_silence()
        was_silent = silent
        if not terminal.err.is_terminal:
            if _milestone(score) > noted:
                noted = _milestone(score)
                terminal.note(_progress_line(score))
        elif time.monotonic() > drawn_at + (1 if is_endless else 0.2):
            live.update(Group(_table(score), terminal.text(_progress_line(score))), refresh=True)
            drawn_at = time.monotonic()

    with (
        suppress(KeyboardInterrupt) if is_endless else nullcontext(),
        classify_errors(admin.settings),
        closing(KafkaLink(admin.settings)) as link,
        Live(console=terminal.err, transient=True, auto_refresh=False) as live,
    ):
        Replay(programme.visits, programme.score, link, pacing, wait_until_counted).run(on_progress)


def print_result(programme: Programme, as_json: bool) -> None:
    score, names = programme.score, [campaign.name for campaign in programme.campaigns]
    if len(names) == 1:
        _print_comparison(score, programme.campaigns[0], as_json)
    elif as_json:
        totals = {"impressions": score.answered, "clicks": score.clicks.total()}
        terminal.print_json(totals | {"campaigns": names})
    else:
        clicks = f"{score.clicks.total():,} clicks from {score.answered:,} impressions"
        terminal.say(f"The shop's campaigns won {clicks}.", "bold")


def _print_comparison(score: Score, campaign: Campaign, as_json: bool) -> None:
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


def _milestone(score: Score) -> int:
    """Each tenth of a play is one. With no end it is each doubling, so that a log stays short."""
    if score.rows is None:
        return (score.answered // 1000).bit_length()
    return score.answered * 10 // score.rows


def _progress_line(score: Score) -> str:
    of_all = "" if score.rows is None else f" of {score.rows:,}"
    return f"{score.answered:,}{of_all} impressions, {score.clicks.total():,} clicks"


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
