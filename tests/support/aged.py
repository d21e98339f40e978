"""A campaign's history, made up and written straight into Redis."""

from functools import partial
from itertools import product

import numpy as np

from schemas.campaign import SEGMENT
from schemas.limits import DAYS_KEPT, MAX_ATTRIBUTES, MAX_SLOTS
from worker.core.context import Values
from worker.core.delays import delay_bin
from worker.core.periods import DAY_SECONDS, by_day, period_lengths, period_starts
from worker.core.table import CLICK_TOTALS, Pairs, Table
from worker.core.tally import Tally
from worker.core.users import COHORTS
from worker.store.keys import campaign_key
from worker.store.ledger import count_field, pack_values
from worker.store.presence import redis_now
from worker.store.slices import Slice, pack_starts, pack_tables, slice_field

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
    ledger = pack_values(tally.values) | {"read_to": tally.read_to}
    ledger |= {count_field(*count): n for count, n in tally.counts.items()}
    hashes = {**tally.totals, "ledger": ledger, "tables": pack_tables(tally)}
    words = {part: [w for pair in fields.items() for w in pair] for part, fields in hashes.items()}
    words = {part: each for part, each in words.items() if each}
    for name in names:
        redis.command_all(
            [("HSET", campaign_key(redis.namespace, name, part), *words[part]) for part in words]
        )


def write_years_at_the_limits(redis, campaign, periods):
    """Every ad has stood in every slot for every cohort and pair of values, and has had orders.

    The timeline has the newest of a year's periods, and there are at most as many cohorts. Slices
    of one table are all alike, which makes hundreds of megabytes quick to write.
    """
    rng, now, arms = np.random.default_rng(0), redis_now(redis) // 1000, len(campaign.arms)
    names = [(name, f"v{n}".ljust(200, "-")) for n in (0, 1) for name in campaign.context][:44]
    arm, slot, holdout = np.indices((arms, MAX_SLOTS, 2)).reshape(3, -1)
    cells = {"arm": arm, "slot": slot + 1, "holdout": holdout, "tracked": 1}
    baskets = rng.integers(1, 40, len(arm))
    orders = dict.fromkeys(("conversions", "converted", "paid"), baskets)
    orders |= {"revenue": baskets * 30_000_000, "log_revenue": baskets * 275}
    shows = Table.of(len(arm), **cells, shown=rng.poisson(9000, len(arm)), clicks=200)
    lifetime = Table.joined(shows, Table.of(len(arm), **cells, basket=26, **orders)).summed()
    duels = {"restricted": 1, "rival": (arm + slot + 1) % arms + 1, "basket": 26, "wins": 900_000}
    period = Table.joined(lifetime, Table.of(len(arm), **cells, **duels)).summed()

    starts = period_starts(now - np.geomspace(1, 365 * DAY_SECONDS, 5000).astype(int), now)
    days = now // DAY_SECONDS * DAY_SECONDS - DAY_SECONDS * np.arange(DAYS_KEPT)
    tables = {
        "timeline": dict.fromkeys(np.unique(starts)[-periods:].tolist(), _packed(period)),
        "days": dict.fromkeys(days.tolist(), _packed(by_day(lifetime, 0))),
        "cohorts": {
            n: _packed(lifetime.replace(cohort=0 * lifetime["arm"] + n))
            for n in range(1, min(periods, COHORTS) + 1)
        },
        "pairs": dict.fromkeys(range(arms), _packed(_pairs_in_every_slot(rng, len(names)))),
    }
    key = partial(campaign_key, redis.namespace, campaign.name)
    for name, slices in tables.items():
        for start, packed in slices.items():
            redis.command("HSET", key("tables"), slice_field(name, start), packed)
        redis.command("HSET", key("tables"), name, pack_starts(slices))
    ledger = pack_values(Values(names)) | {"read_to": 1000 * now, "folded_at": now}
    for histogram, bin_, number in product(("delay", "conversion_delay"), range(25), range(arms)):
        ledger[count_field(histogram, f"{bin_}/{number}")] = 50
    redis.command_all([("HSET", key("ledger"), *field) for field in ledger.items()])


def _pairs_in_every_slot(rng, values):
    """Of one ad. Each attribute has one of the first 32 values, and some have a second."""
    count, seconds = 4000, values - MAX_ATTRIBUTES
    numbers = np.arange(1, MAX_ATTRIBUTES + 1)
    is_second = (rng.random((count, MAX_ATTRIBUTES)) < 0.5) & (numbers <= seconds)
    contexts = (numbers + MAX_ATTRIBUTES * is_second) * (rng.random(is_second.shape) < 0.6)
    contexts = np.sort(np.where(contexts, contexts, values + 1), axis=1) % (values + 1)
    kinds = Pairs.kind(rng.integers(1, MAX_SLOTS + 1, count), True)
    amounts = 200, 4, 1, 30_000_000, 1, 1, 275
    rows = [
        np.column_stack([kinds + measure, np.full(count, amount), np.zeros(count, int), contexts])
        for measure, amount in enumerate(amounts)
    ]
    return Pairs.of_viewers(np.concatenate(rows))


def _packed(table):
    return Slice.of(0, table).pack()
