"""Context for the speed benchmarks: the seven attributes of context-tastes.toml."""

import json
from functools import cache
from pathlib import Path

import numpy as np

from adbandit.simulator.audience import Crowd
from adbandit.simulator.play import play_scenario
from adbandit.simulator.scenario import Scenario, load_scenario
from tests.support.aged import CLICK_RATE, HOLDOUT
from worker.core.periods import DAY_SECONDS
from worker.core.tally import Tally

SCENARIO = load_scenario(Path(__file__).parent / "scenarios/context-tastes.toml")
# Few, so that a sender that keeps a steady pace never stops for long.
_DRAWN_AT_ONCE = 50


def contexts():
    """Without end, each new viewer's attributes as JSON."""
    audience = Crowd(SCENARIO, np.random.default_rng(0))
    while True:
        viewers = audience.viewers(_DRAWN_AT_ONCE)
        columns = [
            values.astype(str) if SCENARIO.context[name].size else values.round(2)
            for name, values in viewers.items()
        ]
        for row in zip(*(column.tolist() for column in columns), strict=True):
            yield json.dumps(dict(zip(viewers, row, strict=True)), separators=(",", ":"))


def history(arms, now, seconds=30 * DAY_SECONDS):
    """A tally of such viewers, folded as of `now`. It has real tastes for a policy to fit."""
    played = _played(tuple(arms))
    tally = Tally(arms, played.values, counts=played.counts, pairs=played.pairs, read_to=1000 * now)
    stretched = played.timeline["second"] * seconds // played.folded_at
    tally.add_rows(played.timeline.replace(second=now - seconds + stretched))
    return tally.as_of(now)


@cache
def _played(arms):
    """Under an even split, which makes the most rows."""
    terms = {"arms": [{"name": arm, "rate": CLICK_RATE} for arm in arms], "holdout": HOLDOUT}
    return play_scenario(
        Scenario(**SCENARIO.model_dump(exclude_unset=True) | terms), "uniform", 0
    ).tally
