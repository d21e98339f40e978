"""One run of one policy: impressions go to a learner, and clicks come back when they are due."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from adbandit.simulator.scenario import Scenario, Span
from adbandit.simulator.traffic import Tick, traffic
from adbandit.simulator.worker import Worker
from schemas.campaign import Campaign, PolicyName
from worker.core.model import NO_ARM
from worker.core.table import Floats, Ints, Mask
from worker.core.tally import Tally

# A file has no clock, so its rows pass at about the pace of the demo.
_MS_PER_ROW = 1
# Each has random numbers of its own, so that under one seed every policy meets the same traffic.
TRAFFIC, CLICKS, LEARNER = range(3)

Watch = Callable[[Campaign, Tally], None]
"""Called after each tick. The tally is folded, and its `read_to` is the time. Only read it."""


@dataclass(frozen=True)
class Run:
    clicks: int
    lost: Floats
    """Lost clicks so far, after each step."""
    tally: Tally
    """What the policy knew at the end."""
    campaign: Campaign


class Learner(Protocol):
    """The worker, or a rival that a benchmark holds it against."""

    def show(self, tick: Tick, now: int) -> Ints:
        """An eligible ad for each impression, or NO_ARM where there is none."""

    def remember(self, rows: list[int]) -> Sequence[Any]:
        """What it will need to know of these impressions of the latest tick, once they click."""

    def click(self, clicks: Iterable[tuple[Any, int, int]]) -> None:
        """Each is what was remembered, and when the click happened and arrived."""


def generator(seed: int, purpose: int) -> np.random.Generator:
    return np.random.default_rng([seed, purpose])


def play_table(table: Mask, batch: int, policy: PolicyName, seed: int) -> Run:
    """Play viewers × ads, with feedback after each batch. Loss is against the best single ad."""
    names = list(map(str, range(table.shape[1])))
    campaign = Campaign(name="run", generation=1, arms=names, policy=policy)
    worker = Worker(campaign, np.random.default_rng(seed), segmented=False)
    won, every_ad = np.zeros(len(table), bool), np.ones((1, len(names)), bool)
    for first in range(0, len(table), batch):
        rows = np.arange(first, min(first + batch, len(table)))
        rates = table[rows].astype(float)
        tick = Tick(rows * _MS_PER_ROW, every_ad[0], every_ad, rates, [None] * len(rows), {})
        won[rows] = clicked = table[rows, worker.show(tick, first * _MS_PER_ROW)]
        shows = worker.remember(np.flatnonzero(clicked).tolist())
        worker.click((show, show.decided_at, show.decided_at) for show in shows)
    lost = (table[:, table.sum(axis=0).argmax()].astype(float) - won).cumsum()
    return Run(int(won.sum()), lost, worker.tally_at(len(table) * _MS_PER_ROW), campaign)


def play_scenario(
    scenario: Scenario,
    policy: PolicyName,
    seed: int,
    segmented: bool = True,
    watch: Watch | None = None,
) -> Run:
    """Without `segmented`, viewers still differ, but the policy gets no segment and no context."""
    worker = worker_for(scenario, policy, seed, segmented)
    ticks, clicks, lost = traffic(scenario, generator(seed, TRAFFIC)), 0, []
    for number, (won, missed) in enumerate(play_ticks(scenario, ticks, worker, seed), start=1):
        clicks += won
        lost.append(missed)
        if watch:
            watch(worker.campaign, worker.tally_at(_start_of(number, scenario)))
    tally = worker.tally_at(_start_of(scenario.ticks, scenario))
    return Run(clicks, np.cumsum(lost), tally, worker.campaign)


def worker_for(scenario: Scenario, policy: PolicyName, seed: int, segmented: bool = True) -> Worker:
    terms = {
        "arms": scenario.names,
        "policy": policy,
        "window": f"{round(scenario.window_seconds * 1000)}ms",
        "holdout": scenario.holdout,
        "context": scenario.declared if segmented else {},
    }
    campaign = Campaign.model_validate({"name": "run", "generation": 1} | terms)
    return Worker(campaign, generator(seed, LEARNER), segmented)


def play_ticks(
    scenario: Scenario, ticks: Iterable[Tick], learner: Learner, seed: int
) -> Iterator[tuple[int, float]]:
    """Per tick, the clicks won, and how many more the best eligible ads could have expected."""
    rng, tick_ms = generator(seed, CLICKS), scenario.tick_seconds * 1000
    on_the_way: dict[int, list[tuple[Any, int, int]]] = defaultdict(list)
    for number, tick in enumerate(ticks):
        arms = learner.show(tick, _start_of(number, scenario))
        shown = np.take_along_axis(tick.rates, arms[:, None], axis=1)[:, 0] * (arms != NO_ARM)
        best = (tick.rates * tick.eligible).max(axis=1)
        clicked = np.flatnonzero(rng.random(len(arms)) < shown)

        happened = tick.times[clicked] + _delays(scenario, arms[clicked], rng)
        arrived = happened.copy()
        if stall := scenario.stall:
            arrived[_within(stall, happened, scenario)] = _start_of(stall.until_tick, scenario)
        heard = ~_within(scenario.outage, happened, scenario)
        remembered = learner.remember(clicked[heard].tolist())
        for click in zip(
            remembered, happened[heard].tolist(), arrived[heard].tolist(), strict=True
        ):
            on_the_way[max(int(click[-1] // tick_ms), number)].append(click)
        learner.click(on_the_way.pop(number, []))
        yield len(clicked), float((best - shown).sum())


def _delays(scenario: Scenario, arms: Ints, rng: np.random.Generator) -> Ints:
    """In milliseconds, for a click on each of these ads."""
    uniform, window = rng.random(len(arms)), scenario.window_seconds
    seconds = scenario.delay.sample(uniform, window) if scenario.delay else np.zeros(len(arms))
    for arm, ad in enumerate(scenario.ads):
        if ad.delay:
            seconds[arms == arm] = ad.delay.sample(uniform[arms == arm], window)
    return (1000 * seconds).astype(np.int64)


def _within(span: Span | None, times: Ints, scenario: Scenario) -> Mask:
    if not span:
        return np.zeros(len(times), bool)
    start, end = _start_of(span.from_tick, scenario), _start_of(span.until_tick, scenario)
    return (start <= times) & (times < end)


def _start_of(tick: int, scenario: Scenario) -> int:
    return int(tick * scenario.tick_seconds * 1000)
