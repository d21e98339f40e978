"""The UCI Mushroom data as a bandit: each class is an ad, and only the right one is clicked."""

import csv

import numpy as np

from adbandit.simulator.play import TRAFFIC, generator
from adbandit.simulator.scenario import Scenario
from adbandit.simulator.traffic import Tick

ROWS_PER_TICK, TICK_SECONDS = 100, 600


def one_pass(path, seed):
    """The scenario and ticks of a shuffled pass over a CSV whose first column is the class."""
    header, *rows = csv.reader(path.read_text().splitlines())
    table = np.array(rows)[generator(seed, TRAFFIC).permutation(len(rows))]
    classes, ticks = np.unique(table[:, 0]), []
    every_ad = np.ones((1, len(classes)), bool)
    for first in range(0, len(table), ROWS_PER_TICK):
        batch = table[first : first + ROWS_PER_TICK]
        times = (first + np.arange(len(batch))) * (1000 * TICK_SECONDS // ROWS_PER_TICK)
        rates = (batch[:, :1] == classes).astype(float)
        context = dict(zip(header[1:], batch.T[1:], strict=True))
        ticks.append(Tick(times, every_ad[0], every_ad, rates, [None] * len(batch), context))
    # The scenario gives only the names and the clock. Its rates and values are never drawn.
    scenario = Scenario(
        ticks=len(ticks),
        tick_seconds=TICK_SECONDS,
        impressions_per_tick=ROWS_PER_TICK,
        arms=[{"name": name, "rate": 0} for name in classes.tolist()],
        context={name: {"values": 1} for name in header[1:]},
    )
    return scenario, ticks
