"""A worker's parts in the test's own process, so that the test decides when they run."""

from contextlib import closing

import numpy as np

from worker.pipeline.pipeline import Pipeline
from worker.pipeline.plans import Plans
from worker.pipeline.roster import Roster


def roster_of(world):
    return Roster(world.store, world.kafka, world.layout().campaigns, np.random.default_rng(0))


def open_pipeline(world):
    roster = roster_of(world)
    plans = Plans(world.store, roster)
    return closing(Pipeline(world.store, world.kafka, world.layout(), roster, plans, "worker"))
