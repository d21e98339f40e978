"""One run of one policy: impressions go to a player, and feedback comes back when it is due."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple, Protocol

import numpy as np

from adbandit.simulator.orders import Orders
from adbandit.simulator.scenario import Scenario
from adbandit.simulator.timing import Span
from adbandit.simulator.traffic import Tick, traffic
from adbandit.simulator.worker import SimulatedWorker
from schemas.campaign import Campaign, PolicyName
from worker.core.model import NO_ARM
from worker.core.table import Floats, Ints, Mask
from worker.core.tally import Tally

# A file has no clock, so its rows pass at about the pace of the demo.
_MS_PER_ROW = 1
# Each has random numbers of its own, so that under one seed every policy meets the same traffic.
TRAFFIC, CLICKS, PLAYER, ORDERS = range(4)

Watch = Callable[[Campaign, Tally], None]
"""Called after each tick. The tally is folded, and its `read_to` is the time. Only read it."""


@dataclass(frozen=True)
class Run:
    clicks: int
    won: float
    """Of the goal: clicks, conversions or units of money."""
    lost: Floats
    """Of the goal so far, after each step."""
    tally: Tally
    """What the policy knew at the end."""
    campaign: Campaign


class TickResult(NamedTuple):
    clicks: int
    won: float
    lost: float
    """How much more of the goal the best eligible ads could have expected."""


class Player(Protocol):
    """The worker, or a contender that a benchmark holds it against."""

    def show(self, tick: Tick, now: int) -> Ints:
        """An eligible ad for each impression, or NO_ARM where there is none.

        With several slots, each impression has a row of different ads.
        """

    def remember(self, rows: list[int]) -> Sequence[Any]:
        """What it will need to know of these shows of the latest tick, once they are clicked.

        Shows are numbered by impression, and within one by slot.
        """

    def click(self, clicks: Iterable[tuple[Any, int, int]]) -> None:
        """Each is what was remembered, and when the click happened and arrived."""

    def convert(self, conversions: Iterable[tuple[tuple[Any, float], int, int]]) -> None:
        """As `click`, with the order's value. It is called only in a scenario with conversions."""


def generator(seed: int, purpose: int) -> np.random.Generator:
    return np.random.default_rng([seed, purpose])


def play_table(table: Mask, batch: int, policy: PolicyName, seed: int) -> Run:
    """Play viewers × ads, with feedback after each batch. Loss is against the best single ad."""
    names = list(map(str, range(table.shape[1])))
    campaign = Campaign(name="run", generation=1, arms=names, policy=policy)
    worker = SimulatedWorker(campaign, np.random.default_rng(seed), segmented=False)
    won, every_ad = np.zeros(len(table), bool), np.ones((1, len(names)), bool)
    for first in range(0, len(table), batch):
        rows = np.arange(first, min(first + batch, len(table)))
        rates = table[rows].astype(float)
        tick = Tick(rows * _MS_PER_ROW, every_ad[0], every_ad, rates, [None] * len(rows), {})
        won[rows] = clicked = table[rows, worker.show(tick, first * _MS_PER_ROW)]
        shows = worker.remember(np.flatnonzero(clicked).tolist())
        worker.click((show, show.decided_at, show.decided_at) for show in shows)
    lost = (table[:, table.sum(axis=0).argmax()].astype(float) - won).cumsum()
    clicks = int(won.sum())
    return Run(clicks, clicks, lost, worker.tally_at(len(table) * _MS_PER_ROW), campaign)


def play_scenario(
    scenario: Scenario,
    policy: PolicyName,
    seed: int,
    segmented: bool = True,
    watch: Watch | None = None,
) -> Run:
    """Without `segmented`, viewers still differ, but the policy gets no segment and no context."""
    worker = worker_for(scenario, policy, seed, segmented)
    results = []
    for result in play_ticks(scenario, traffic(scenario, generator(seed, TRAFFIC)), worker, seed):
        results.append(result)
        if watch:
            watch(worker.campaign, worker.tally_at(scenario.start_of(len(results))))
    clicks, won, lost = zip(*results, strict=True)
    tally = worker.tally_at(scenario.start_of(scenario.ticks))
    return Run(sum(clicks), sum(won), np.cumsum(lost), tally, worker.campaign)


def worker_for(
    scenario: Scenario, policy: PolicyName, seed: int, segmented: bool = True
) -> SimulatedWorker:
    terms = scenario.terms() | {"policy": policy}
    if not segmented:
        del terms["context"]
    campaign = Campaign.model_validate({"name": "run", "generation": 1} | terms)
    return SimulatedWorker(campaign, generator(seed, PLAYER), segmented)


def play_ticks(
    scenario: Scenario, ticks: Iterable[Tick], player: Player, seed: int
) -> Iterator[TickResult]:
    rng, worth = generator(seed, CLICKS), np.array(scenario.slots)
    orders = Orders(scenario, generator(seed, ORDERS)) if scenario.has_conversions else None
    per_click = orders.per_click if orders else np.ones(len(scenario.ads))
    clicks, conversions = _OnTheWay(scenario), _OnTheWay(scenario)
    for number, tick in enumerate(ticks):
        arms = player.show(tick, scenario.start_of(number)).reshape(len(tick.times), -1)
        chances = np.take_along_axis(tick.rates, arms, axis=1) * (arms != NO_ARM) * worth
        best = _best(tick.rates * per_click * tick.eligible, worth)
        lost = float((best - (chances * per_click[arms]).sum(axis=1)).sum())
        clicked = np.flatnonzero(rng.random(arms.shape) < chances)
        arms, won = arms.ravel()[clicked], {"clicks": float(len(clicked))}

        happened = tick.times[clicked // len(worth)] + _delays(scenario, arms, rng)
        heard = ~_within(scenario.outage, happened, scenario)
        remembered = player.remember(clicked[heard].tolist())
        clicks.send(number, remembered, happened[heard])
        player.click(clicks.due(number))
        if orders:
            converts, values, delays = orders.after(arms)
            won |= {"conversions": float(converts.sum()), "revenue": float(values.sum())}
            sent = converts & heard & ~_within(scenario.outage, happened + delays, scenario)
            placed = zip(compress(remembered, sent[heard]), values[sent].tolist(), strict=True)
            conversions.send(number, placed, (happened + delays)[sent])
            player.convert(conversions.due(number))
        yield TickResult(len(clicked), won[scenario.goal], lost)


def _best(values: Floats, worth: Floats) -> Floats:
    """What each row would bring with its best ads in the slots, in order."""
    best: Floats
    if len(worth) == 1:
        best = values.max(axis=1) * worth
    else:
        best = -np.sort(-values)[:, : len(worth)] @ worth[: values.shape[1]]
    return best


class _OnTheWay:
    """Feedback, by the tick in which it arrives."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._by_tick: dict[int, list[tuple[Any, int, int]]] = defaultdict(list)

    def send(self, tick: int, subjects: Iterable[Any], happened: Ints) -> None:
        scenario, arrived = self._scenario, happened.copy()
        if stall := scenario.stall:
            arrived[_within(stall, happened, scenario)] = scenario.start_of(stall.until_tick)
        tick_ms = scenario.tick_seconds * 1000
        for event in zip(subjects, happened.tolist(), arrived.tolist(), strict=True):
            self._by_tick[max(int(event[-1] // tick_ms), tick)].append(event)

    def due(self, tick: int) -> list[tuple[Any, int, int]]:
        return self._by_tick.pop(tick, [])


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
    start, end = scenario.start_of(span.from_tick), scenario.start_of(span.until_tick)
    return (start <= times) & (times < end)
