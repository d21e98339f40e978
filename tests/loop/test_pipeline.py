"""The pipeline on a broker in memory, where the test sets the clock and chooses each crash."""

import json
from collections import Counter
from itertools import count

import pytest

from tests.store.clock import Clock
from tests.support.broker import Broker, CrashError
from tests.support.pipelines import open_pipeline
from worker.pipeline import pipeline as pipeline_module
from worker.store.presence import redis_now
from worker.store.states import read_states

MINUTE = 60_000


@pytest.fixture
def clock(world, monkeypatch):
    """It is Redis's, and the broker stamps records by it too."""
    return Clock(world.store, monkeypatch)


@pytest.fixture
def broker(world, clock, monkeypatch):
    broker = Broker(world.settings, lambda: redis_now(world.store))
    monkeypatch.setattr(pipeline_module, "open_consumer", broker.open_consumer)
    monkeypatch.setattr(pipeline_module, "open_publisher", broker.open_publisher)
    return broker


def send(broker, topic, id_, campaign="spring", **fields):
    event = {"impression_id": id_, "campaign": campaign, **fields}
    broker.append(topic, id_.encode(), json.dumps(event).encode())


def work(world):
    with open_pipeline(world) as pipeline:
        pipeline.work(0)
        pipeline.commit()


def sent(broker, topic):
    return [json.loads(record.value) for record in broker.records(topic)]


def outcomes(world, campaign):
    return +read_states(world.store, [campaign], ["counts"])[0].tally.outcomes


def test_a_crash_at_any_call_to_kafka_loses_nothing_and_counts_nothing_twice(world, broker):
    topics, ids = world.topics, [str(n) for n in range(10)]
    for call in count(1):
        name = world.create(f"crash-{call}").name
        broker.crash_at = broker.calls + call
        for topic, some in ((topics.impressions, ids), (topics.feedback, ids[:4])):
            for id_ in some:
                send(broker, topic, id_, name)
            broker.append(topic, None, b"not JSON")
            try:
                work(world)
            except CrashError:
                work(world)
        decisions = [d for d in sent(broker, topics.decisions) if d["campaign"] == name]
        arms = dict({(d["impression_id"], d["arm"]) for d in decisions})
        assert sorted(arms) == ids and all(arms[d["impression_id"]] == d["arm"] for d in decisions)
        for measure, some in (("shown", ids), ("clicks", ids[:4])):
            counts = world.redis.hgetall(f"{world.settings.namespace}:{{{name}}}:{measure}")
            expected = Counter(map(arms.get, some))
            assert +Counter({arm: int(n) for arm, n in counts.items()}) == expected
        refused = {str(letter["source"]) for letter in sent(broker, topics.dead_letters)}
        assert len(refused) == 2 * call
        if broker.calls < broker.crash_at:
            break
    # Each of the two batches polls, sends, flushes and commits.
    assert call > 8


@pytest.mark.parametrize("lag", [0, 600 * MINUTE])
@pytest.mark.parametrize(
    ("happened", "arrived", "outcome"),
    [(29, 34, "credited"), (32, 36, "late"), (29, 41, "unmatched")],
)
def test_a_click_ends_the_same_however_late_it_is_read(
    world, broker, clock, happened, arrived, outcome, lag
):
    campaign = world.create(window="30m")
    send(broker, world.topics.impressions, "a")
    work(world)
    shown_at = redis_now(world.store)
    clock.advance(arrived * MINUTE)
    send(broker, world.topics.feedback, "a", timestamp=shown_at + happened * MINUTE)
    clock.advance(lag)
    work(world)
    assert outcomes(world, campaign).keys() & {"credited", "late", "unmatched"} == {outcome}
    assert world.total("clicks") == (outcome == "credited")


def test_an_impression_that_waited_too_long_is_answered_and_not_counted(world, broker, clock):
    world.create(max_age="5m")
    for id_, minutes in (("old", 2), ("young", 4)):
        send(broker, world.topics.impressions, id_)
        clock.advance(minutes * MINUTE)
    work(world)
    decisions = sent(broker, world.topics.decisions)
    assert {d["impression_id"]: d["stale"] for d in decisions} == {"old": True, "young": False}
    assert world.total("shown") == 1
