"""A campaign's history, made up and written straight into Redis."""

import numpy as np

from worker.core.periods import DAY_SECONDS, period_lengths
from worker.core.table import Table
from worker.core.tally import Tally, delay_bin
from worker.store import layout
from worker.store.keys import campaign_key

HOLDOUT = 0.1
CLICK_RATE = 0.05


def segment_names(count):
    return [f"s-{number}" for number in range(count)]


def aged_tally(arms, now, segments=64, seconds=30 * DAY_SECONDS, per_second=15):
    """Folded as of `now`, in seconds. All ads get like traffic, which makes the most rows."""
    rng, tally = np.random.default_rng(0), Tally(arms, segment_names(segments), read_to=1000 * now)
    arm, segment, holdout = np.indices((len(arms), max(segments, 1), 2)).reshape(3, -1)
    shares = np.where(holdout, HOLDOUT, 1 - HOLDOUT) * 2 / len(arm)
    start = now - seconds
    while start < now:
        length = int(period_lengths(np.array([start]), now)[0])
        end = min((start | length - 1) + 1, (start // DAY_SECONDS + 1) * DAY_SECONDS)
        shown = rng.poisson(per_second * (end - start) * shares)
        cells = {"arm": arm, "segment": segment + bool(segments), "holdout": holdout}
        counts = {"shown": shown, "clicks": rng.binomial(shown, CLICK_RATE)}
        tally.add_rows(Table.of(len(arm), second=start, **cells, **counts))
        start = end
    tally.counts["delay", str(delay_bin(0))] = tally.totals["clicks"].total()
    tally.counts["outcome", "credited"] = tally.totals["clicks"].total()
    return tally.as_of(now)


def write_history(redis, names, tally):
    """Give the same folded tally to each of these campaigns, which must be new."""
    ledger = {"segments": layout.pack_segments(tally.segments), "read_to": tally.read_to}
    ledger |= {layout.count_field(*count): n for count, n in tally.counts.items()}
    hashes = {**tally.totals, "ledger": ledger, "tables": layout.pack_tables(tally)}
    words = {part: [w for pair in fields.items() for w in pair] for part, fields in hashes.items()}
    for name in names:
        redis.command_all(
            [("HSET", campaign_key(redis.namespace, name, part), *words[part]) for part in words]
        )
