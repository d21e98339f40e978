"""The worker's own processor time for a batch, from its records to its decisions.

It has a real Redis and the campaigns' plans, but no Kafka client and no learner beside it.
"""

import gc
import time
from itertools import count

import numpy as np

from benchmarks.load import Shape
from schemas.reading.parser import Parser
from tests.support.pipelines import roster_of
from worker.kafka.types import Record
from worker.learner.pupil import fit_from_redis
from worker.pipeline.impressions import Answerer
from worker.pipeline.outbox import Outbox
from worker.pipeline.plans import Plans
from worker.store.plans import publish_plan
from worker.store.presence import redis_now

SHAPES = {
    "plain": Shape(campaigns=200),
    "aged": Shape(campaigns=200, aged=True),
    "seven attributes": Shape(campaigns=200, aged=True, context=True),
    "three slots": Shape(campaigns=200, aged=True, slots=3),
}
_WARM_UP = 10
_OFFSETS = count()


def answerer_for(world):
    roster = roster_of(world)
    for entry in roster.find_all().values():
        plan = fit_from_redis(world.store, entry.sampler.scope)
        publish_plan(world.store, entry.campaign, plan, 0)
    parser, plans = Parser(world.settings), Plans(world.store, roster)
    return Answerer(world.store, roster, parser, world.kafka, world.layout(), plans)


def microseconds(world, shape, answerer, each=1, batches=60):
    """For an impression, in the median batch that has so many for each campaign."""
    spent = []
    for _ in range(_WARM_UP + batches):
        now = redis_now(world.store)
        values = [shape.impression(n)[1] for _ in range(each) for n in range(shape.campaigns)]
        records = [Record("t", 0, next(_OFFSETS), now, None, value.encode()) for value in values]
        # As in a worker, the collector runs between batches.
        gc.collect(0)
        gc.disable()
        began = time.thread_time()
        answerer.apply(records, outbox := Outbox(10_000, send=len))
        while answerer.backlog.campaigns:
            answerer.apply([], outbox)
        spent.append(time.thread_time() - began)
        gc.enable()
        assert len(outbox.latencies_ms) == len(records)
    return 1e6 * np.median(spent[_WARM_UP:]) / len(records)
