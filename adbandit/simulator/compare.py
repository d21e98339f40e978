"""Many runs of several policies, spread over the machine's cores."""

import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing import Pool
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from adbandit.simulator.play import Run, play_scenario, play_table
from adbandit.simulator.scenario import load_scenario
from producer.click_file import ClickFile
from schemas.campaign import Goal, PolicyName, Terms
from schemas.errors import UserError, explain
from worker.core.table import Floats

_CURVE_POINTS = 500


class Player(NamedTuple):
    play: Callable[[PolicyName, int], Run]
    goal: Goal = "clicks"

    def why_not(self, policy: PolicyName) -> str | None:
        """What a campaign with this goal would have against the policy."""
        try:
            Terms(arms=["any"], policy=policy, goal=self.goal)
        except ValidationError as error:
            return explain(error)
        return None


@dataclass(frozen=True)
class Outcome:
    """One row per run."""

    clicks: Floats
    won: Floats
    lost_so_far: Floats
    shown: Floats

    @property
    def lost(self) -> Floats:
        return self.lost_so_far[:, -1]


def standard_error(values: Floats) -> float | None:
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None


def load_player(
    path: Path, batch: int | None, segmented: bool, on_note: Callable[[str], None] = print
) -> tuple[list[str], Player]:
    """The names of the ads, and what plays one run."""
    if path.suffix.lower() == ".toml":
        if batch:
            raise UserError("--batch is for click files; a scenario has impressions_per_tick")
        scenario = load_scenario(path)
        play = partial(play_scenario, scenario, segmented=segmented)
        return scenario.names, Player(play, scenario.goal)
    clicks = ClickFile(path)
    for note in clicks.notes:
        on_note(note)
    table = np.fromiter(clicks, np.dtype((bool, len(clicks.arms))), clicks.rows).astype(bool)
    return clicks.arms, Player(partial(play_table, table, batch or 1))


def compare(
    player: Player,
    policies: Sequence[PolicyName],
    seeds: Sequence[int],
    on_progress: Callable[[int, int], None],
) -> dict[PolicyName, Outcome]:
    jobs = [(policy, seed) for policy in policies for seed in seeds]
    runs = []
    with Pool(initializer=_leave_signals_to_parent) as pool:
        for run in pool.imap(partial(_play, player), jobs):
            runs.append(run)
            on_progress(len(runs), len(jobs))
    outcomes = {}
    for index, policy in enumerate(policies):
        own = runs[index * len(seeds) : (index + 1) * len(seeds)]
        outcomes[policy] = Outcome(*(np.array(column, float) for column in zip(*own, strict=True)))
    return outcomes


def _leave_signals_to_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)


def _play(player: Player, job: tuple[PolicyName, int]) -> tuple[int, float, Floats, list[int]]:
    run = player.play(*job)
    steps = np.linspace(0, len(run.lost) - 1, _CURVE_POINTS).round().astype(int)
    return run.clicks, run.won, run.lost[steps], run.tally.shown_and_clicks()[0].tolist()
