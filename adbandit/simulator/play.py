"""One run of one policy, through the worker's own sampler, counting rules and tally."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from adbandit.simulator.scenario import Scenario, Segment
from schemas.campaign import Campaign, PolicyName
from worker.core import rules
from worker.core.model import NO_SEGMENT, Decision, Feedback, Show
from worker.core.sampler import Sampler
from worker.core.table import Floats, Ints, Mask, Table
from worker.core.tally import Changes, Tally
from worker.policies import POLICIES

# A file has no clock, so its rows pass at about the pace of the demo.
_MS_PER_ROW = 1


@dataclass(frozen=True)
class Run:
    clicks: int
    lost: Floats
    """Lost clicks so far, after each step."""
    tally: Tally
    """What the policy knew at the end."""


class _Worker:
    """Like `Bandit`, but it keeps a decision only if it will be clicked, which is far quicker.

    Times are milliseconds since the start.
    """

    def __init__(
        self, arms: int, policy: PolicyName, rng: np.random.Generator, window: int | None = None
    ) -> None:
        campaign = Campaign(
            name="run", generation=1, arms=list(map(str, range(arms))), policy=policy
        )
        self.campaign = campaign.model_copy(update={"window": window or campaign.window})
        self.tally = Tally(campaign.arms)
        self._rng = rng
        self._sampler = Sampler(self.campaign, rng)

    def show_only(self, arms: Mask) -> None:
        paused = [name for name, shown in zip(self.campaign.arms, arms, strict=True) if not shown]
        if paused != self.campaign.paused:
            self.campaign = self.campaign.model_copy(update={"paused": paused})
            self._sampler = Sampler(self.campaign, self._rng)

    def fit(self, now: int) -> None:
        self.tally.read_to = now
        POLICIES[self.campaign.policy].refit(self._sampler, self.tally, now)

    def show(self, times: Ints, segment: int) -> Ints:
        count, name = len(times), self.tally.segments[segment - 1] if segment else None
        arms = np.array(self._sampler.propose([b""] * count, [None] * count, [name] * count).arms)
        self.tally.add_rows(
            Table.of(count, second=times // 1000, arm=arms, segment=segment, shown=1)
        )
        return arms

    def click(self, clicks: list[list[int]]) -> None:
        """Each is a show's arm, segment and time, and when its click happened and arrived."""
        changes, policy, window = Changes(), self.campaign.policy, self.campaign.window
        for arm, segment, shown_at, happened, arrived in clicks:
            show = Show(arm, 1, policy, False, segment, False, False, shown_at, window, shown_at)
            click = Feedback(b"", 0, 0, arrived, "click", happened, arrived)
            rules.apply_feedback(Decision(show, 0, 0), click, changes)
        self.tally.add(changes)

    def finish(self, now: int) -> Tally:
        self.tally.read_to = now
        return self.tally.as_of(now // 1000)


def play_table(table: Mask, batch: int, policy: PolicyName, seed: int) -> Run:
    """Play viewers × ads, with feedback after each batch. Loss is against the best single ad."""
    worker = _Worker(table.shape[1], policy, np.random.default_rng(seed))
    won = np.zeros(len(table), bool)
    for first in range(0, len(table), batch):
        rows = np.arange(first, min(first + batch, len(table)))
        worker.fit(first * _MS_PER_ROW)
        times = rows * _MS_PER_ROW
        arms = worker.show(times, NO_SEGMENT)
        won[rows] = clicked = table[rows, arms]
        pairs = zip(arms[clicked].tolist(), times[clicked].tolist(), strict=True)
        worker.click([[arm, NO_SEGMENT, at, at, at] for arm, at in pairs])
    lost = (table[:, table.sum(axis=0).argmax()].astype(float) - won).cumsum()
    return Run(int(won.sum()), lost, worker.finish(len(table) * _MS_PER_ROW))


def play_scenario(scenario: Scenario, policy: PolicyName, seed: int, segmented: bool = True) -> Run:
    """Without `segmented`, the audiences still differ, but the policy is not told who is who."""
    rng, tick_ms = np.random.default_rng(seed), scenario.tick_seconds * 1000
    worker = _Worker(len(scenario.arms), policy, rng, round(scenario.window_seconds * 1000))
    joins = np.array([arm.from_tick for arm in scenario.arms])
    audiences = scenario.segments or [Segment(name="everyone")]
    shares = np.array([audience.share for audience in audiences])
    factors = np.array([[a.factors.get(arm.name, 1) for arm in scenario.arms] for a in audiences])
    told_apart = min(len(scenario.segments), worker.campaign.segment_limit) if segmented else 0
    worker.tally.segments = list(map(str, range(told_apart)))
    on_the_way: dict[int, list[list[int]]] = defaultdict(list)
    lost, clicks = np.zeros(scenario.ticks), 0

    for tick, base_rates in enumerate(scenario.rates()):
        present = joins <= tick
        worker.show_only(present)
        worker.fit(int(tick * tick_ms))
        sizes = rng.multinomial(scenario.impressions_per_tick, shares / shares.sum())
        for audience in np.flatnonzero(sizes).tolist():
            segment = audience + 1 if audience < told_apart else NO_SEGMENT
            rates = np.minimum(base_rates * factors[audience], 1)
            times = ((tick + np.sort(rng.random(sizes[audience]))) * tick_ms).astype(np.int64)
            arms = worker.show(times, segment)
            lost[tick] += (rates[present].max() - rates[arms]).sum()

            clicked = rng.random(len(arms)) < rates[arms]
            clicks += int(clicked.sum())
            happened, arrived = _click_times(scenario, times[clicked], rng)
            columns = (
                arms[clicked],
                np.full(len(arrived), segment),
                times[clicked],
                happened,
                arrived,
            )
            for click in np.column_stack(columns).tolist():
                on_the_way[max(int(click[-1] // tick_ms), tick)].append(click)
        worker.click(on_the_way.pop(tick, []))

    return Run(clicks, lost.cumsum(), worker.finish(int(scenario.ticks * tick_ms)))


def _click_times(scenario: Scenario, shown_at: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """When each click happens, and when it arrives."""
    happened = arrived = shown_at
    if delay := scenario.delay:
        seconds = delay.sample(rng.random(len(shown_at)), scenario.window_seconds)
        happened = arrived = shown_at + (1000 * seconds).astype(np.int64)
    if stall := scenario.stall:
        start, end = (
            int(t * scenario.tick_seconds * 1000) for t in (stall.from_tick, stall.until_tick)
        )
        arrived = np.where((start <= happened) & (happened < end), end, happened)
    return happened, arrived
