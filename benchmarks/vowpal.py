"""Vowpal Wabbit as a rival. It is installed in .venv-bench, so each run is a process of its own.

Usage: python -m benchmarks.vowpal FILE SEED, which prints the lost clicks. FILE is a scenario, or
the Mushroom CSV.
"""

import random
import sys
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from adbandit.simulator.play import PLAYER, generator
from adbandit.simulator.scenario import load_scenario
from benchmarks import mushroom
from benchmarks.rivals import lost_by
from benchmarks.vowpal_model import TASTES_OPTIONS, Model
from worker.core.model import NO_ARM

# Each is the best of up to ten settings on such traffic, where adbandit has one for all.
OPTIONS = {
    "context-tastes": TASTES_OPTIONS,
    "context-crossed": "--squarecb --gamma_scale 1000 -l 0.02 --cubic UUA",
}
MUSHROOM_OPTIONS = "--cover 3 --psi 0.01 --nounif"
# The best on context-no-tastes and context-noisy. It was not tuned on the other scenarios.
USUAL_OPTIONS = "--squarecb --gamma_scale 1000 -l 0.05"


@dataclass
class Example:
    viewer: str
    ads: list[str]
    shown: int
    probability: float
    clicked: bool = False


class Vowpal:
    """It learns from a show only once, so it waits one more tick where clicks are late."""

    def __init__(self, scenario, seed, options):
        self._model = Model(options)
        self._random, self._declared = random.Random(seed), scenario.declared
        # It gives a tie to the first ad, which under `best_first` would be the best one.
        self._order = generator(seed, PLAYER).permutation(len(scenario.ads))
        self._ticks_to_wait = int(any(each.delay for each in [scenario, *scenario.ads]))
        self._unlearned = deque()

    def show(self, tick, now):
        while len(self._unlearned) > self._ticks_to_wait:
            for example in filter(None, self._unlearned.popleft()):
                self._model.learn(**vars(example))
        arms, examples = np.full(len(tick.times), NO_ARM), [None] * len(tick.times)
        eligible = np.broadcast_to(tick.eligible, (len(arms), len(self._order)))[:, self._order]
        for row, viewer in enumerate(self._viewers(tick)):
            if ads := self._order[eligible[row]].tolist():
                names = [f"ad{ad}" for ad in ads]
                chances = self._model.chances(viewer, names)
                [index] = self._random.choices(range(len(ads)), chances)
                arms[row], examples[row] = ads[index], Example(viewer, names, index, chances[index])
        self._unlearned.append(examples)
        return arms

    def remember(self, rows):
        return [self._unlearned[-1][row] for row in rows]

    def click(self, clicks):
        for example, _, _ in clicks:
            example.clicked = True

    def _viewers(self, tick):
        """It gets a number both as it is and as its bin, which is more than adbandit gets."""
        features = []
        for name, values in tick.context.items():
            if (edges := self._declared[name]) == "category":
                features.append([f"{name}={value}" for value in values.tolist()])
            else:
                both = zip(values.tolist(), np.digitize(values, edges).tolist(), strict=True)
                features.append([f"{name}:{value:.2f} {name}={bin_}" for value, bin_ in both])
        return map(" ".join, zip(*features, strict=True))


def main():
    path, seed = Path(sys.argv[1]), int(sys.argv[2])
    if path.suffix == ".toml":
        scenario, ticks, options = load_scenario(path), None, OPTIONS.get(path.stem, USUAL_OPTIONS)
    else:
        scenario, ticks, options = *mushroom.one_pass(path, seed), MUSHROOM_OPTIONS
    print(lost_by(Vowpal(scenario, seed, options), scenario, seed, ticks))


if __name__ == "__main__":
    main()
