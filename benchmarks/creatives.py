"""What old ads cost a campaign that gets a new one each day: python -m benchmarks.creatives"""

import tempfile
import time
import uuid
from contextlib import closing
from itertools import product
from pathlib import Path

import numpy as np

from schemas.campaign import Campaign
from schemas.limits import MAX_ARMS
from schemas.settings import Settings
from tests.support.aged import aged_tally, attributes_of, write_history
from tests.support.servers import redis_server
from worker.core.chances import Scope
from worker.core.periods import DAY_SECONDS
from worker.core.table import Pairs, Table
from worker.core.tally import Tally
from worker.learner.pupil import fit_from_redis
from worker.store.connection import Connection
from worker.store.definitions import Definitions
from worker.store.folds import compact
from worker.store.keys import campaign_keys
from worker.store.presence import redis_now

_LIVE, _DAILY_SHOWS_PER_AD, _DELAY_BINS, _FITS = 3, 400_000, 20, 5


def _history(days, attributes, now):
    """Each ad runs for three days, and each day has another line-up."""
    arms = [f"creative-{number}" for number in range(days + _LIVE)]
    one_day = aged_tally(["A"], now, 0, DAY_SECONDS, _DAILY_SHOWS_PER_AD / DAY_SECONDS, attributes)
    tally = Tally(arms, one_day.values, read_to=1000 * now)
    day, place = np.indices((days + 1, _LIVE)).reshape(2, -1)
    second, arm = now - (days + 1 - day) * DAY_SECONDS, day + place
    shown, clicks = (one_day.totals[measure]["A"] for measure in ("shown", "clicks"))
    cells = {"second": second, "arm": arm, "lineup": 1 + day % 131}
    tally.add_rows(Table.of(len(arm), **cells, shown=shown, clicks=clicks))
    tally.fold(now)
    for number, bin_ in product(range(len(arms)), range(_DELAY_BINS)):
        tally.counts["delay", f"{bin_}/{number}"] = (
            tally.totals["clicks"][arms[number]] // _DELAY_BINS
        )
    if attributes:
        pairs, runs = one_day.pairs, np.bincount(arm).repeat(len(one_day.pairs))
        columns = {name: np.tile(column, len(arms)) for name, column in pairs.columns.items()}
        columns |= {name: columns[name] * runs for name in ("shown", "clicks")}
        tally.pairs = Pairs(columns | {"arm": np.arange(len(arms)).repeat(len(pairs))})
    return tally


def _measure(redis, days, attributes, term):
    tally, definitions = _history(days, attributes, redis_now(redis) // 1000), Definitions(redis)
    terms = {"arms": tally.arms, "context": attributes_of(attributes), term: tally.arms[:days]}
    campaign = Campaign(name=uuid.uuid4().hex, generation=1, **terms)
    definitions.save(campaign, None, from_nothing=True)
    write_history(redis, [campaign.name], tally)
    compact(redis, campaign)
    scope, seconds = Scope.of(campaign), []
    for _ in range(_FITS):
        began = time.thread_time()
        fit_from_redis(redis, scope)
        seconds.append(time.thread_time() - began)
    keys = campaign_keys(redis.namespace, campaign.name)
    size = sum(redis.command("MEMORY", "USAGE", key, "SAMPLES", 0) or 0 for key in keys)
    definitions.remove(campaign)
    print(
        f"{days:,} {term}, {attributes} attributes: "
        f"read and fit {1000 * min(seconds):.1f} ms, Redis {size / 1e6:.2f} MB"
    )


def main():
    cases = [(0, "paused"), (362, "paused"), (362, "removed"), (MAX_ARMS - _LIVE, "paused")]
    with (
        tempfile.TemporaryDirectory() as folder,
        redis_server(Path(folder)) as url,
        closing(Connection(Settings(redis_url=url))) as redis,
    ):
        for attributes, (days, term) in product((0, 7), [*cases, (2500, "removed")]):
            _measure(redis, days, attributes, term)


if __name__ == "__main__":
    main()
