"""What one fit and one fold cost, after 30 seconds of traffic at 15 impressions a second."""

import random
import time
import uuid
from functools import partial

import numpy as np

from benchmarks.load import CLICK_SHARE, Shape
from schemas.campaign import Campaign
from tests.support.aged import HOLDOUT, aged_tally, write_history
from worker.core.periods import DAY_SECONDS
from worker.core.sampler import Sampler
from worker.pipeline.fits import Fits, Fitted
from worker.store import layout
from worker.store.definitions import Definitions
from worker.store.keys import campaign_key
from worker.store.presence import redis_now
from worker.store.states import compact, read_states

# Each is a number of segments, and the seconds of history.
CASES = {
    "young": (0, 60),
    "aged": (0, 30 * DAY_SECONDS),
    "young, 64 segments": (64, 60),
    "aged, 64 segments": (64, 30 * DAY_SECONDS),
}
_UNFOLDED_SECONDS, _PER_SECOND = 30, 15


def _campaign(redis, segments, seconds):
    campaign = Campaign(name=uuid.uuid4().hex, generation=1, arms=Shape().arms, holdout=HOLDOUT)
    Definitions(redis).save(campaign, None, from_nothing=True)
    folded_at = redis_now(redis) // 1000 - _UNFOLDED_SECONDS
    tally = aged_tally(campaign.arms, folded_at, segments, seconds, _PER_SECOND)
    write_history(redis, [campaign.name], tally)
    key, commands = campaign_key(redis.namespace, campaign.name, "recent"), []
    for number in range(_UNFOLDED_SECONDS * _PER_SECOND):
        segment = segments and random.randint(1, segments)
        show = folded_at + number // _PER_SECOND, random.randrange(10), segment, 0
        for measure in range(1 + (random.random() < CLICK_SHARE)):
            commands.append(("HINCRBY", key, layout.pack_cell(measure, *show), 1))
    redis.command_all(commands)
    return campaign, tally


def _fit(redis, campaign, tally):
    """With the chances of every segment."""
    fitted = Fitted(campaign, Sampler(campaign, np.random.default_rng(0)))
    Fits(partial(read_states, redis), reuse=False).refresh([fitted])
    segments = [None, *tally.segments]
    fitted.sampler.propose([b"\xff" * 14] * len(segments), [None] * len(segments), segments)


def _fold(redis, campaign, _tally):
    compact(redis, campaign)


def report(redis, repeats=10):
    def redis_seconds():
        [info] = redis.server_info()
        return float(info["used_cpu_user"]) + float(info["used_cpu_sys"])

    for label, case in CASES.items():
        costs = {_fit: [], _fold: []}
        for _ in range(repeats):
            campaign, tally = _campaign(redis, *case)
            for work, results in costs.items():
                in_redis, began = redis_seconds(), time.thread_time()
                work(redis, campaign, tally)
                results.append((time.thread_time() - began, redis_seconds() - in_redis))
        fit, fold = (
            "{:.1f} ms (Redis {:.1f})".format(*1000 * np.min(results, axis=0))
            for results in costs.values()
        )
        size = sum(map(len, layout.pack_tables(tally).values())) / 1000
        print(f"{label}: {len(tally.timeline):,} rows in {size:.0f} kB, fit {fit}, fold {fold}")
