"""Many runs of several policies, spread over the machine's cores."""

import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing import Pool
from typing import NamedTuple, TypeVar

import numpy as np
from pydantic import ValidationError

from adbandit.output.exiting import HANG_UP_SIGNALS
from adbandit.simulator.play import Run
from schemas.campaign import POLICY_NAMES, Goal, PolicyName, Terms
from schemas.errors import UserError, explain
from worker.core.table import Floats

Result = TypeVar("Result")

USUAL_RUNS = 20
_CURVE_POINTS = 500


class Player(NamedTuple):
    play: Callable[[PolicyName, int], Run]
    arms: list[str]
    goal: Goal = "clicks"
    usual_runs: int = USUAL_RUNS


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


def policies_for(goal: Goal, named: Sequence[str]) -> list[PolicyName]:
    """Those that are named, or else all that can serve the goal."""
    if unknown := set(named) - set(POLICY_NAMES):
        raise UserError(
            f"there is no policy {min(unknown)!r}: choose from {', '.join(POLICY_NAMES)}"
        )
    policies = []
    for policy in (name for name in POLICY_NAMES if not named or name in named):
        try:
            Terms(arms=["any"], policy=policy, goal=goal)
            policies.append(policy)
        except ValidationError as error:
            if named:
                raise UserError(explain(error)) from None
    return policies


def compare(
    player: Player,
    policies: Sequence[PolicyName],
    seeds: Sequence[int],
    on_progress: Callable[[int, int], None],
) -> dict[PolicyName, Outcome]:
    runs = play_all(partial(_play, player), policies, seeds, on_progress)
    return {
        policy: Outcome(*(np.array(column, float) for column in zip(*own, strict=True)))
        for policy, own in runs.items()
    }


def play_all(
    play: Callable[[PolicyName, int], Result],
    policies: Sequence[PolicyName],
    seeds: Sequence[int],
    on_progress: Callable[[int, int], None],
) -> dict[PolicyName, list[Result]]:
    jobs = [(policy, seed) for policy in policies for seed in seeds]
    runs: dict[PolicyName, list[Result]] = {policy: [] for policy in policies}
    with Pool(initializer=_leave_signals_to_parent) as pool:
        for done, run in enumerate(pool.imap(partial(_call, play), jobs)):
            runs[jobs[done][0]].append(run)
            on_progress(done + 1, len(jobs))
    return runs


def _call(play: Callable[[PolicyName, int], Result], job: tuple[PolicyName, int]) -> Result:
    return play(*job)


def _leave_signals_to_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in (signal.SIGTERM, *HANG_UP_SIGNALS):
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)


def _play(player: Player, policy: PolicyName, seed: int) -> tuple[int, float, Floats, list[int]]:
    run = player.play(policy, seed)
    steps = np.linspace(0, len(run.lost) - 1, _CURVE_POINTS).round().astype(int)
    return run.clicks, run.won, run.lost[steps], run.tally.shown_and_clicks()[0].tolist()
