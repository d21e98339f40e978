"""Other players, on the simulator's own traffic."""

import numpy as np

from adbandit.simulator.play import PLAYER, TRAFFIC, generator, play_ticks
from adbandit.simulator.traffic import traffic
from worker.core.model import NO_ARM


def lost_by(player, scenario, seed, ticks=None):
    """Over a whole run. Without `ticks`, on the traffic that any policy meets under this seed."""
    ticks = ticks or traffic(scenario, generator(seed, TRAFFIC))
    return sum(result.lost for result in play_ticks(scenario, ticks, player, seed))


class PerSegment:
    """A textbook Thompson bandit for each segment. They share nothing."""

    def __init__(self, scenario, seed):
        self._rng = generator(seed, PLAYER)
        labels = [None, *(segment.name for segment in scenario.segments)]
        self._numbers = {label: number for number, label in enumerate(labels)}
        self._shown, self._clicks = np.zeros((2, len(labels), len(scenario.ads)))

    def show(self, tick, now):
        self._segments = np.array([self._numbers[label] for label in tick.segments])
        clicks, shown = self._clicks[self._segments], self._shown[self._segments]
        draws = np.where(tick.eligible, self._rng.beta(1 + clicks, 1 + shown - clicks), -1)
        answered, self._arms = draws.max(axis=1) >= 0, draws.argmax(axis=1)
        np.add.at(self._shown, (self._segments, self._arms), answered)
        return np.where(answered, self._arms, NO_ARM)

    def remember(self, rows):
        return list(zip(self._segments[rows], self._arms[rows], strict=True))

    def click(self, clicks):
        for cell, _, _ in clicks:
            self._clicks[cell] += 1

    def convert(self, conversions):
        pass


class Gaussian:
    """Thompson sampling on the mean and the variance of each ad's goal per show."""

    def __init__(self, scenario, seed):
        self._rng, self._goal = generator(seed, PLAYER), scenario.goal
        self._shown = np.zeros(len(scenario.ads))
        self._powers = np.zeros((len(scenario.ads), 3))
        """Per ad, the number of rewards, their sum and the sum of their squares."""

    def show(self, tick, now):
        (rewards, total, squares), shape = self._powers.T, (len(tick.times), len(self._shown))
        if rewards[tick.running].min() < 2:
            draws = self._rng.random(shape)
        else:
            shown = np.maximum(self._shown, 1)
            variance = (squares / shown - (total / shown) ** 2).clip(0)
            draws = self._rng.normal(total / shown, np.sqrt(variance / shown), shape)
        draws = np.where(tick.eligible, draws, -np.inf)
        best = np.argsort(-draws)[:, : tick.slots]
        self._arms = np.full((len(draws), tick.slots), NO_ARM)
        is_eligible = np.isfinite(np.take_along_axis(draws, best, axis=1))
        self._arms[:, : best.shape[1]] = np.where(is_eligible, best, NO_ARM)
        np.add.at(self._shown, best, is_eligible)
        return self._arms

    def remember(self, rows):
        return self._arms.ravel()[rows].tolist()

    def click(self, clicks):
        for arm, _, _ in clicks if self._goal == "clicks" else ():
            self._powers[arm] += 1

    def convert(self, conversions):
        for (arm, value), _, _ in conversions if self._goal != "clicks" else ():
            self._powers[arm] += (value if self._goal == "revenue" else 1) ** np.arange(3)
