"""Records and decisions that are too large to be worked, held or sent all at once."""

import json
from contextlib import closing

import pytest
from kafka.consumer.fetcher import Fetcher

from schemas.errors import UnavailableError
from tests.support.memory import Shape, send_compressed
from tests.support.pipelines import open_pipeline
from tests.support.repairs import fenced_draft, lift
from tests.support.waiting import eventually
from worker.kafka import open_consumer, python_patches
from worker.kafka.types import size_of
from worker.pipeline.pipeline import MustWaitError

MB = 1_000_000


def large(count):
    return ({"impression_id": n, "campaign": "spring", "x": "x" * 200_000} for n in range(count))


def largest_poll(world):
    send_compressed(world, world.layout().impressions.name, large(400))
    polls = []
    with closing(open_consumer(world.settings, "worker")) as consumer:
        while sum(map(len, polls)) < 400:
            polls.append(consumer.poll(0.2))
    assert [record.offset for poll in polls for record in poll] == list(range(400))
    return max(map(size_of, polls))


def test_a_poll_is_limited_in_bytes(make_world, client):
    assert largest_poll(make_world(partitions=1, kafka_client=client)) < 25 * MB


def test_the_patch_for_that_is_still_needed(make_world, monkeypatch):
    monkeypatch.setattr(Fetcher, "_append", python_patches._take_records)
    assert largest_poll(make_world(partitions=1)) > 25 * MB


def test_an_error_in_one_batch_of_a_poll_loses_none_of_the_later_ones(
    make_world, client, monkeypatch
):
    world = make_world(partitions=2, kafka_client=client)
    world.create(policy="uniform", max_age="1h")
    send_compressed(world, world.topics.impressions, large(30))
    calling, failed = world.store.calling, []

    def failing_once(calls):
        if calls and calls[0].script == "decide" and not failed:
            failed.append(True)
            raise UnavailableError("Redis is away")
        return calling(calls)

    monkeypatch.setattr(world.store, "calling", failing_once)
    with open_pipeline(world) as pipeline:
        with pytest.raises(MustWaitError):
            eventually(lambda: pipeline.work(0.2))
        eventually(lambda: pipeline.work(0.2) or world.total("shown"), 20, equals=30)


def test_only_so_much_feedback_is_held_for_a_repair_and_the_rest_follows(make_world, client):
    world = make_world(partitions=1, kafka_client=client)
    world.create(policy="uniform", max_age="1h")
    world.impress(*range(300))
    with open_pipeline(world) as pipeline:

        def after_work(kind):
            pipeline.work(0.05)
            return world.total(kind)

        eventually(lambda: after_work("shown"), equals=300)
        draft = fenced_draft(world.store, "spring", hold_ms=300_000)
        send_compressed(world, world.topics.feedback, large(300))
        backlog = pipeline._feedback.backlog
        eventually(lambda: after_work("clicks") or backlog.is_full)
        assert [after_work("clicks") for _ in range(20)] == [0] * 20
        assert size_of(backlog._queues["spring"].records) < 35 * MB
        lift(draft)
        eventually(lambda: after_work("clicks"), equals=300)


def test_large_decisions_go_out_before_their_batch_has_ended(make_world, monkeypatch):
    world = make_world(partitions=1, kafka_client="confluent-kafka")
    world.create(arms=Shape(ads=20).arms, policy="uniform", max_age="1h")
    events = ({"impression_id": n, "campaign": "spring", "slots": 20} for n in range(5000))
    send_compressed(world, world.topics.impressions, map(json.dumps, events))
    with open_pipeline(world) as pipeline:
        publisher, unconfirmed = pipeline._publisher, [0]
        send, flush = publisher.send, publisher.flush

        def counting(topic, records):
            unconfirmed[-1] += sum(len(value) for _, value, _ in records)
            send(topic, records)

        monkeypatch.setattr(publisher, "send", counting)
        monkeypatch.setattr(publisher, "flush", lambda: unconfirmed.append(0) or flush())
        eventually(lambda: pipeline.work(0.2) or world.total("shown"), equals=100_000)
        pipeline.commit()
    assert max(unconfirmed) < 15 * MB < sum(unconfirmed)
    assert len(world.records(world.topics.decisions)) == 5000
