"""Logs that the real policies write on made-up traffic, with the true rates beside them."""

from typing import NamedTuple

import numpy as np

from adbandit.evaluate.log import Log, LoggedAttribute
from adbandit.simulator.orders import Orders
from adbandit.simulator.play import ORDERS, TRAFFIC, generator, play_ticks, worker_for
from adbandit.simulator.traffic import traffic


class Simulated(NamedTuple):
    log: Log
    rates: np.ndarray
    """Impressions × ads: the reward to expect in the first slot."""
    even_split: float
    """The reward per ad shown that an even split can expect."""


class _Recorder:
    """Stands between the traffic and the worker. The scenario's orders must have no delay."""

    def __init__(self, worker):
        self.worker, self.ticks, self.rewards = worker, [], []

    def show(self, tick, now):
        arms = self.worker.show(tick, now)
        probabilities = [show.probability if show else 0 for show in self.worker.shown]
        holdouts = [show and show.holdout for show in self.worker.shown]
        self.ticks.append((tick, arms, probabilities, holdouts))
        self.rewards.append({"clicks": np.zeros(len(arms)), "revenue": np.zeros(len(arms))})
        return arms

    def remember(self, rows):
        self.rewards[-1]["clicks"][rows] = 1
        return list(zip(self.worker.remember(rows), rows, strict=True))

    def click(self, clicks):
        self.worker.click((show, *times) for (show, _), *times in clicks)

    def convert(self, conversions):
        for ((_, row), value), *_ in conversions:
            self.rewards[-1]["revenue"][row] = value
        self.worker.convert(((show, value), *times) for ((show, _), value), *times in conversions)


def simulated(scenario, policy, seed):
    """For a scenario in which every slot of every impression gets an ad."""
    recorder, slots = _Recorder(worker_for(scenario, policy, seed)), len(scenario.slots)
    for _ in play_ticks(scenario, traffic(scenario, generator(seed, TRAFFIC)), recorder, seed):
        pass
    ticks, *columns = zip(*recorder.ticks, strict=True)
    arms, probabilities, holdouts = map(np.concatenate, columns)
    rates, eligible = (
        np.concatenate([np.resize(table(t), (len(t.times), len(scenario.ads))) for t in ticks])
        for table in (lambda tick: tick.rates, lambda tick: tick.eligible)
    )
    if scenario.has_conversions:
        rates = rates * Orders(scenario, generator(seed, ORDERS)).per_click
    rewards = np.concatenate([each[scenario.goal] for each in recorder.rewards])

    left = eligible.repeat(slots, axis=0)
    for slot in range(1, slots):
        left[slot::slots] = left[slot - 1 :: slots]
        left[np.arange(slot, len(arms), slots), arms[slot - 1 :: slots]] = False
    keys = left @ 2.0 ** np.arange(left.shape[1])
    _, firsts, sets = np.unique(keys, return_index=True, return_inverse=True)
    context = {}
    for name in scenario.context:
        values = np.concatenate([tick.context[name] for tick in ticks]).repeat(slots)
        context[name] = LoggedAttribute([str(value) for value in range(values.max() + 1)], values)
    numbers = np.arange(len(arms)) % slots
    log = Log(
        goal=scenario.goal,
        names=scenario.names,
        sets=left[firsts],
        eligible=sets,
        arms=arms,
        rewards=rewards,
        clicked=np.concatenate([each["clicks"] for each in recorder.rewards]) > 0,
        probabilities=probabilities,
        times=np.concatenate([tick.times for tick in ticks]).repeat(slots),
        slots=numbers,
        earlier_slots=numbers,
        holdout=holdouts,
        window_open=np.zeros(len(arms), bool),
        context=context,
    )
    even_split = ((rates * eligible).sum(axis=1) / eligible.sum(axis=1)).mean()
    return Simulated(log, rates, even_split * np.mean(scenario.slots))
