"""A campaign's history, made up and written straight into Redis."""

import numpy as np

from schemas.campaign import SEGMENT
from worker.core.context import Values
from worker.core.periods import DAY_SECONDS, period_lengths
from worker.core.table import CLICK_TOTALS, Pairs, Table
from worker.core.tally import Tally, delay_bin
from worker.store import layout
from worker.store.keys import campaign_key

HOLDOUT = 0.1
CLICK_RATE = 0.05
_VIEWERS_PER_ARM = 4000


def attributes_of(count):
    """As a campaign declares them."""
    return {f"a{number}": "category" for number in range(count)}


def aged_tally(
    arms, now, segments=64, seconds=30 * DAY_SECONDS, per_second=15, attributes=0, labels=12
):
    """Folded as of `now`, in seconds. All ads get like traffic, which makes the most rows.

    Segments are named s-0, s-1…, and each of `attributes_of(attributes)` has the labels v0, v1…
    """
    names = [(SEGMENT, f"s-{number}") for number in range(segments)]
    names += [(name, f"v{n}") for name in attributes_of(attributes) for n in range(labels)]
    rng, tally = np.random.default_rng(0), Tally(arms, Values(names), read_to=1000 * now)
    arm, holdout = np.indices((len(arms), 2)).reshape(2, -1)
    shares = np.where(holdout, HOLDOUT, 1 - HOLDOUT) / len(arms)
    start = now - seconds
    while start < now:
        length = int(period_lengths(np.array([start]), now)[0])
        end = min((start | length - 1) + 1, (start // DAY_SECONDS + 1) * DAY_SECONDS)
        shown = rng.poisson(per_second * (end - start) * shares)
        cells = {"arm": arm, "holdout": holdout}
        counts = {"shown": shown, "clicks": rng.binomial(shown, CLICK_RATE)}
        tally.add_rows(Table.of(len(arm), second=start, **cells, **counts))
        start = end
    sizes = [segments] * bool(segments) + [labels] * attributes
    for number, name in enumerate(arms):
        shown, clicks = (tally.totals[measure][name] for measure in CLICK_TOTALS)
        if clicks:
            tally.counts["delay", f"{delay_bin(0)}/{number}"] = clicks
        if shown and sizes:
            tally.recent_pairs.append(_pairs(rng, number, shown, clicks, sizes))
    tally.counts["outcome", "credited"] = tally.totals["clicks"].total()
    return tally.as_of(now)


def _pairs(rng, arm, shown, clicks, sizes):
    """The counts are shared among random viewers, enough of them to have nearly every pair."""
    count = min(shown, _VIEWERS_PER_ARM)
    contexts = 1 + np.cumsum([0, *sizes[:-1]]) + rng.integers(sizes, size=(count, len(sizes)))
    shows = rng.multinomial(shown, np.full(count, 1 / count))
    amounts = np.concatenate([shows, rng.multivariate_hypergeometric(shows, clicks)])
    columns = np.repeat([0, 1], count), amounts, np.full(2 * count, arm), np.tile(contexts, (2, 1))
    return Pairs.of_viewers(np.column_stack(columns))


def write_history(redis, names, tally):
    """Give the same folded tally to each of these campaigns, which must be new."""
    ledger = layout.pack_values(tally.values) | {"read_to": tally.read_to}
    ledger |= {layout.count_field(*count): n for count, n in tally.counts.items()}
    hashes = {**tally.totals, "ledger": ledger, "tables": layout.pack_tables(tally)}
    words = {part: [w for pair in fields.items() for w in pair] for part, fields in hashes.items()}
    words = {part: each for part, each in words.items() if each}
    for name in names:
        redis.command_all(
            [("HSET", campaign_key(redis.namespace, name, part), *words[part]) for part in words]
        )
