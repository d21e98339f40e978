"""Both clients read the same stretch of a topic."""

import time
import uuid
from contextlib import closing

import pytest
from kafka import KafkaConsumer, KafkaProducer

from worker.kafka import reader
from worker.kafka.python_support import open_client
from worker.kafka.reader import read_range


@pytest.fixture
def world(make_world, client, monkeypatch):
    monkeypatch.setattr(reader, "_FEWEST_FOR_CONFLUENT", 0)
    if client == "confluent-kafka":
        monkeypatch.delattr(reader, "open_client")
    return make_world(kafka_client=client, partitions=2)


def read(world, starts, ends):
    records = read_range(world.settings, world.layout().feedback, starts, ends)
    return sorted((record.partition, record.offset, record.value) for record in records)


def test_a_range_has_only_its_own_committed_records(world):
    topic = world.layout().feedback
    world.send(topic.name, b"a", b"b", b"c", partition=0)
    with closing(world.kafka_client(KafkaProducer, transactional_id=uuid.uuid4().hex)) as producer:
        producer.init_transactions()
        for value, finish in (
            (b"kept", producer.commit_transaction),
            (b"aborted", producer.abort_transaction),
        ):
            producer.begin_transaction()
            producer.send(topic.name, value, partition=1).get(60)
            finish()
    assert read(world, [1, 0], [2, 4]) == [(0, 1, b"b"), (1, 0, b"kept")]
    assert read(world, [3, 1], [3, 4]) == []


def test_expired_records_are_passed_over(world):
    topic = world.layout().feedback
    for partition in range(2):
        world.send(topic.name, b"old", partition=partition)
    world.expire(topic.name)
    world.send(topic.name, b"new", partition=0)
    assert read(world, [0, 0], [2, 1]) == [(0, 1, b"new")]


def test_a_short_read_does_not_sleep(make_world, monkeypatch):
    world = make_world(partitions=1)
    topic = world.layout().feedback
    world.send(topic.name, b"a")

    def sleeps():
        slept = []
        with monkeypatch.context() as patch:
            patch.setattr(time, "sleep", slept.append)
            assert len(list(read_range(world.settings, topic, [0], [1]))) == 1
        return len(slept)

    # On a busy machine the client's own first refresh can get in the way.
    assert any(sleeps() == 0 for _ in range(10))


def test_asking_for_a_missing_topic_does_not_have_it_created(make_world):
    with closing(open_client(KafkaConsumer, make_world().settings)) as consumer:
        assert not consumer._manager.cluster.metadata_request().allow_auto_topic_creation
