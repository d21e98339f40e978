"""Other learners, on the simulator's own traffic."""

import numpy as np

from adbandit.simulator.play import LEARNER, TRAFFIC, generator, play_ticks
from adbandit.simulator.traffic import traffic
from worker.core.model import NO_ARM


def lost_by(learner, scenario, seed, ticks=None):
    """Over a whole run. Without `ticks`, on the traffic that any policy meets under this seed."""
    ticks = ticks or traffic(scenario, generator(seed, TRAFFIC))
    return sum(lost for _, lost in play_ticks(scenario, ticks, learner, seed))


class PerSegment:
    """A textbook Thompson bandit for each segment. They share nothing."""

    def __init__(self, scenario, seed):
        self._rng = generator(seed, LEARNER)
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
