"""What one fit and one fold cost, after 30 seconds of traffic at 15 impressions a second."""

import random
import time
import uuid

import numpy as np

from benchmarks.load import CLICK_SHARE, Shape
from schemas.campaign import Campaign
from tests.support.aged import HOLDOUT, aged_tally, attributes_of, write_history
from worker.core.chances import Scope
from worker.core.changes import Changes
from worker.core.model import NO_ARM, UNIT_WEIGHT, Show
from worker.core.periods import DAY_SECONDS
from worker.learner.pupil import fit_from_redis
from worker.store.definitions import Definitions
from worker.store.folds import compact
from worker.store.keys import campaign_keys
from worker.store.presence import redis_now
from worker.store.recent import pack_additions
from worker.store.slices import pack_tables

# Each is a number of segments, a number of attributes with 12 values each, and seconds of history.
CASES = {
    "young": (0, 0, 60),
    "aged": (0, 0, 30 * DAY_SECONDS),
    "young, 64 segments": (64, 0, 60),
    "aged, 64 segments": (64, 0, 30 * DAY_SECONDS),
    "aged, 7 attributes": (0, 7, 30 * DAY_SECONDS),
    "aged, 32 attributes": (0, 32, 30 * DAY_SECONDS),
}
_UNFOLDED_SECONDS, _PER_SECOND = 30, 15


def _campaign(redis, tally, attributes):
    context = attributes_of(attributes)
    campaign = Campaign(
        name=uuid.uuid4().hex, generation=1, arms=tally.arms, holdout=HOLDOUT, context=context
    )
    Definitions(redis).save(campaign, None, from_nothing=True)
    write_history(redis, [campaign.name], tally)
    keys, commands = campaign_keys(redis.namespace, campaign.name), []
    numbers = [list(tally.values.of(name).values()) for name in dict(tally.values.names)]
    for number in range(_UNFOLDED_SECONDS * _PER_SECOND):
        at, changes = 1000 * (tally.folded_at + number // _PER_SECOND), Changes()
        viewer = NO_ARM, UNIT_WEIGHT, tuple(map(random.choice, numbers))
        show = Show(random.randrange(10), 0.1, False, *viewer, "adaptive", False, False, at, 0, at)
        changes.add_shows(show)
        if random.random() < CLICK_SHARE:
            changes.add_clicks(show)
        flat = pack_additions(changes, campaign.arms)
        for key_index, field, amount in zip(flat[::3], flat[1::3], flat[2::3], strict=True):
            commands.append(("HINCRBY", keys[key_index - 1], field, amount))
    redis.command_all(commands)
    return campaign


def _fit(redis, campaign):
    fit_from_redis(redis, Scope.of(campaign))


def report(redis, repeats=10):
    def redis_seconds():
        [info] = redis.server_info()
        return float(info["used_cpu_user"]) + float(info["used_cpu_sys"])

    for label, (segments, attributes, seconds) in CASES.items():
        costs = {_fit: [], compact: []}
        for _ in range(repeats):
            folded_at = redis_now(redis) // 1000 - _UNFOLDED_SECONDS
            tally = aged_tally(Shape().arms, folded_at, segments, seconds, _PER_SECOND, attributes)
            campaign = _campaign(redis, tally, attributes)
            for work, results in costs.items():
                in_redis, began = redis_seconds(), time.thread_time()
                work(redis, campaign)
                results.append((time.thread_time() - began, redis_seconds() - in_redis))
        fit, fold = (
            "{:.1f} ms (Redis {:.1f})".format(*1000 * np.min(results, axis=0))
            for results in costs.values()
        )
        size = sum(map(len, pack_tables(tally).values())) / 1000
        rows = len(tally.timeline) + len(tally.pairs)
        print(f"{label}: {rows:,} rows in {size:.0f} kB, fit {fit}, fold {fold}")
