"""What a worker must get through under its memory cap.

Each case takes a world, a function that starts a `Capped` worker, and a size. The tests run them
small, and benchmarks/limits.py runs them large.
"""

import json
from itertools import count

from tests.support.aged import write_years_at_the_limits
from tests.support.memory import Capped, Shape, at_the_size_limit, is_folded, send_compressed
from worker.core.model import UNIT_WEIGHT, digest_of
from worker.store.decisions import recall
from worker.store.draft import read_repairs
from worker.store.keys import campaign_key

RELEASE = "be5245f"
TEN_SLOTS = Shape(ads=50, attributes=12, labels=12, slots=10, plain=True)
TWENTY_SLOTS = Shape(ads=100, labels=12, plain=True)
AT_THE_LIMITS = Shape()
LATE_CLICKS = 100
_PROBES = count(10**6, 4)


def play(world, worker, shape, numbers, campaigns=("spring",)):
    """Impressions and then their feedback, until all of it is folded."""
    for topic, events in (
        (world.topics.impressions, shape.impressions),
        (world.topics.feedback, shape.feedback),
    ):
        for name in campaigns:
            send_compressed(world, topic, events(numbers, name))
        worker.settle(1800)
    worker.until(lambda: all(is_folded(world, name) for name in campaigns))


def await_fit(world, worker, shape, campaign="spring"):
    """Only a fit that has read the pairs gives a show a weight."""

    def has_weights():
        [event] = shape.impressions([next(_PROBES)], campaign)
        world.send(world.topics.impressions, event)
        worker.settle()
        [decision] = recall(world.store, campaign, [digest_of(event["impression_id"])])
        return any(show.weight != UNIT_WEIGHT for show in decision.shows)

    worker.until(has_weights, 1800)


def await_repair(world, worker, campaigns):
    """Make Redis seem to have restarted with no checkpoint, while further feedback arrives."""
    topic = world.layout().feedback
    for name in campaigns:
        ledger = campaign_key(world.store.namespace, name, "ledger")
        world.store.command("HSET", ledger, "server", "another", "checkpoint", "null")
    send_compressed(world, topic.name, (e for c in campaigns for e in _late_clicks(c)))

    def is_repaired(name):
        ledger = campaign_key(world.store.namespace, name, "ledger")
        is_checked = world.store.command("HGET", ledger, "server") != b"another"
        return is_checked and read_repairs(world.store, [name])[0].fence is None

    worker.until(lambda: all(map(is_repaired, campaigns)), 1800)
    worker.settle()


def _late_clicks(campaign):
    return AT_THE_LIMITS.feedback(range(1, 2 * LATE_CLICKS), campaign)


def slots_and_attributes(world, start, impressions, shape):
    shape.create(world)
    play(world, worker := start(), shape, range(impressions))
    await_fit(world, worker, shape)


def every_limit(world, start, impressions, campaigns=1):
    names, shape = ["spring", *(f"other-{n}" for n in range(1, campaigns))], AT_THE_LIMITS
    for name in names:
        shape.create(world, name)
    large = range(impressions, impressions + 40)
    send_compressed(
        world, world.topics.impressions, map(at_the_size_limit, shape.impressions(large))
    )
    play(world, worker := start(), shape, range(impressions), names)
    await_repair(world, worker, names)
    for name in names:
        await_fit(world, worker, shape, name)


def more_ads_later(world, start, impressions):
    """Values get counters while there are few ads, so the pairs outgrow their usual limit."""
    few, many = (Shape(ads, labels=12, plain=True) for ads in (4, 2000))
    few.create(world)
    play(world, worker := start(), few, range(1000))
    world.campaigns().change("spring", lambda campaign: {"arms": many.arms})
    play(world, worker, many, range(1000, 1000 + impressions))
    await_fit(world, worker, many)


def after_years(world, start, periods):
    campaign = AT_THE_LIMITS.create(world)
    write_years_at_the_limits(world.store, campaign, periods)
    play(world, worker := start(), AT_THE_LIMITS, range(200))
    await_repair(world, worker, ["spring"])
    await_fit(world, worker, AT_THE_LIMITS)


def compressed_backlog(world, start, records):
    """Records of 200 kB or more, on both topics, of which Kafka holds a thousandth."""
    shape = AT_THE_LIMITS
    world.create(arms=shape.arms, max_age="1h")
    for topic, padding in (
        (world.topics.impressions, {"eligible_arms": shape.arms[:1000]}),
        (world.topics.feedback, {"page": "x" * 250_000}),
    ):
        rest = json.dumps({"campaign": "spring"} | padding)[1:]
        send_compressed(world, topic, (f'{{"impression_id":"{n}",{rest}' for n in range(records)))
    (worker := start()).settle(1800)
    # A repair reads the same records by another way.
    await_repair(world, worker, ["spring"])


def left_by_the_release(world, start, impressions, released, dies_at_mb):
    """Version 0.2.0 is given traffic until it has taken too much memory, and is killed."""
    attributes = [word for name in TWENTY_SLOTS.attributes for word in ("--context", name)]
    arms = [word for name in TWENTY_SLOTS.arms for word in ("--arm", name)]
    world.run("campaign", "create", "spring", *arms, *attributes, "--max-age", "1h", env=released)
    old = Capped(world, "worker", env=released, cap_mb=dies_at_mb)
    play(world, old, TWENTY_SLOTS, range(20))
    send_compressed(
        world, world.topics.impressions, TWENTY_SLOTS.impressions(range(20, impressions))
    )
    assert old.wait() < 0 and old.peak_mb > dies_at_mb
    play(world, worker := start(), TWENTY_SLOTS, range(impressions, impressions + 400))
    await_fit(world, worker, TWENTY_SLOTS)
