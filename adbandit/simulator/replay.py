"""Replaying a log that was drawn by a fixed split, as in Li, Chu, Langford and Wang (2011).

The policy is offered each row in turn. If it picks the ad that the log shows, the row counts, and
the policy learns its reward. Otherwise the row is rejected, as if it had never happened.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adbandit.evaluate.interval import Sums
from adbandit.evaluate.log import Log, LoggedAttribute
from adbandit.evaluate.rewards import Rewards
from adbandit.simulator.compare import USUAL_RUNS, standard_error
from adbandit.simulator.play import PLAYER, TRAFFIC, generator
from adbandit.simulator.traffic import Tick
from adbandit.simulator.worker import SimulatedWorker
from schemas.campaign import SEGMENT, Campaign, Goal, PolicyName
from schemas.errors import UserError
from schemas.limits import MAX_ARMS, MAX_ATTRIBUTES, MAX_ORDER_VALUE
from worker.core.table import Floats, Ints

# Each step takes a fit, which is most of a replay's time.
_USUAL_STEPS = 200
# One run of a long log tells nearly as much as many do, and takes long.
_ROWS_IN_ALL_RUNS, _FEWEST_RUNS = 400_000, 2
_NO_RATES = np.zeros((1, 0))


class LogReplay(NamedTuple):
    log: Log
    batch: int
    """Rows of the log between feedback."""
    segmented: bool
    rows: int = 0
    """Of the file, with those that cannot be replayed."""
    notes: Sequence[str] = ()

    @property
    def goal(self) -> Goal:
        return self.log.goal

    @property
    def usual_runs(self) -> int:
        return min(max(_ROWS_IN_ALL_RUNS // len(self.log), _FEWEST_RUNS), USUAL_RUNS)

    @property
    def probabilities(self) -> Floats:
        return self.log.probabilities if self.log.has_probabilities else 1 / self.log.choices

    @property
    def chance_of_use(self) -> float:
        """Of each row, whatever the policy."""
        return float(self.probabilities.min())

    def play(self, policy: PolicyName, seed: int) -> Ints:
        """The rows that count."""
        log, rng = self.log, generator(seed, TRAFFIC)
        # Rows of one time come in a random order, in case the file lists them by their outcome.
        order = np.lexsort((rng.random(len(log)), log.times))
        # An ad with a higher probability would match more often, so its rows are offered less.
        offered = order[rng.random(len(log)) < self.chance_of_use / self.probabilities[order]]
        worker = SimulatedWorker(self._campaign(policy), generator(seed, PLAYER), self.segmented)
        labels = {
            name: np.array([label or "" for label in each.labels], object)[each.values]
            for name, each in self._context.items()
        }
        segments = labels.pop(SEGMENT, np.full(len(log), ""))
        every_ad, used = np.ones(len(log.names), bool), [np.zeros(0, np.int64)]
        for first in range(0, len(offered), self.batch):
            rows = offered[first : first + self.batch]
            times, logged = log.times[rows] - log.times[0], log.arms[rows]
            told = [segment or None for segment in segments[rows].tolist()]
            context = {name: values[rows] for name, values in labels.items()}
            tick = Tick(times, every_ad, log.sets[log.eligible[rows]], _NO_RATES, told, context)
            agrees = worker.show(tick, int(times[0]), logged) == logged
            self._give_feedback(worker, rows, np.flatnonzero(agrees & log.clicked[rows]))
            used.append(rows[agrees])
        return np.concatenate(used)

    @property
    def _context(self) -> dict[str, LoggedAttribute]:
        """Attributes and ads go by number, since a log's names need not suit a campaign."""
        return {
            name if name == SEGMENT else str(number): attribute
            for number, (name, attribute) in enumerate(self.log.context.items())
            if self.segmented
        }

    def _campaign(self, policy: PolicyName) -> Campaign:
        return Campaign(
            name="run",
            generation=1,
            arms=list(map(str, range(len(self.log.names)))),
            policy=policy,
            goal=self.goal,
            context={name: "category" for name in self._context if name != SEGMENT},
        )

    def _give_feedback(self, worker: SimulatedWorker, rows: Ints, clicked: Ints) -> None:
        shows = worker.remember(clicked.tolist())
        worker.click((show, show.decided_at, show.decided_at) for show in shows)
        if self.goal == "clicks":
            return
        orders = []
        for show, reward in zip(shows, self.log.rewards[rows[clicked]].tolist(), strict=True):
            values = [reward] * (reward > 0) if self.goal == "revenue" else [0] * round(reward)
            orders += [((show, value), show.decided_at, show.decided_at) for value in values]
        worker.convert(orders)


def replay_of(log: Log, batch: int | None, segmented: bool) -> LogReplay:
    if not 2 <= len(log.names) <= MAX_ARMS:
        raise UserError(f"a replay needs 2 to {MAX_ARMS} ads, and this log has {len(log.names):,}")
    if segmented and len({*log.context} - {SEGMENT}) > MAX_ATTRIBUTES:
        raise UserError(
            f"a campaign learns from at most {MAX_ATTRIBUTES} attributes. Choose them with "
            "--column context=NAME,NAME"
        )
    most = MAX_ORDER_VALUE if log.goal == "revenue" else 1000
    if not 0 <= log.rewards.min() <= log.rewards.max() <= most:
        raise UserError(f"a policy can learn only from {log.goal} of 0 to {most:,} a row")
    return LogReplay(log, batch or max(len(log) // _USUAL_STEPS, len(log.names)), segmented)


def results(replay: LogReplay, runs: Sequence[Ints]) -> dict[str, Any]:
    """What the runs of one policy come to, by the keys of the JSON.

    All runs meet the same log, so more of them cannot make up for a short one. The interval is
    therefore over the log's rows, each weighted by how often it counted.
    """
    log, rewards = replay.log, Rewards.of(replay.log)
    times_used = np.bincount(np.concatenate(runs), minlength=len(log))
    weights = times_used / len(runs) / replay.chance_of_use
    sums = Sums.of(weights, log.rewards, len(log))
    value, low, high = sums.self_normalised if sums.w else None, None, None
    if value is not None and not rewards.why_unknown:
        low, high = rewards.interval(sums, weights)
    won = np.array([log.rewards[rows].sum() for rows in runs])
    shown = np.bincount(log.arms, times_used, len(log.names)) / len(runs)
    return {
        "rows_used": times_used.sum() / len(runs),
        log.goal: won.mean(),
        f"{log.goal}_error": standard_error(won),
        "value": value,
        "low": low,
        "high": high,
        "shown": dict(zip(log.names, shown.tolist(), strict=True)),
    }
