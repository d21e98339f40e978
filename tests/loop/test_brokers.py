"""What the pipeline relies on, from both Kafka clients and from the broker in memory."""

import time
from contextlib import closing

import pytest

from tests.support.broker import Broker
from tests.support.waiting import eventually
from worker import kafka
from worker.kafka.group import set_first_offsets


class Clients:
    def __init__(self, world, is_real):
        self.settings, self._world = world.settings, world
        self.impressions, self.feedback = world.topics.impressions, world.topics.feedback
        self._broker = None if is_real else Broker(world.settings, lambda: 1000 * time.time())
        if is_real:
            set_first_offsets(world.kafka, world.layout(), [])

    def consumer(self):
        return closing((self._broker or kafka).open_consumer(self.settings, "a-worker"))

    def send(self, topic, *values, key=None, partition=0):
        with closing((self._broker or kafka).open_publisher(self.settings)) as publisher:
            publisher.send(topic, [(key, value, partition) for value in values])
            publisher.flush()

    def committed(self):
        """In the first partition of the impressions."""
        if self._broker:
            return self._broker.committed.get((self.impressions, 0), 0)
        [offsets] = self._world.kafka.committed(self._world.layout().impressions).values()
        return offsets[0]


@pytest.fixture(params=["kafka-python", "confluent-kafka", "memory"])
def clients(request, make_world):
    is_real = request.param != "memory"
    chosen = {"kafka_client": request.param} if is_real else {}
    return Clients(make_world(partitions=2, **chosen), is_real)


def read(consumer, count):
    records = []

    def polled():
        records.extend(consumer.poll(0.05))
        return len(records)

    eventually(polled, equals=count)
    return records


def values(records):
    return [record.value for record in records]


def test_a_key_keeps_its_order_and_a_rewind_reads_it_again(clients):
    began = 1000 * time.time()
    clients.send(clients.impressions, b"a", b"b", b"c", key=b"k", partition=None)
    with clients.consumer() as consumer:
        records = read(consumer, 3)
        assert [(r.offset, r.key, r.value) for r in records] == [
            (0, b"k", b"a"),
            (1, b"k", b"b"),
            (2, b"k", b"c"),
        ]
        assert all(began - 1 <= record.appended <= 1000 * time.time() for record in records)
        consumer.rewind(records[1:2])
        assert read(consumer, 2) == records[1:]


def test_what_is_paused_waits_while_the_rest_is_read(clients):
    with clients.consumer() as consumer:
        clients.send(clients.impressions, b"first")
        read(consumer, 1)
        assert len(consumer.assignment()) == 4
        consumer.pause([clients.feedback], [(clients.impressions, 1)])
        clients.send(clients.feedback, b"by topic")
        clients.send(clients.impressions, b"by partition", partition=1)
        clients.send(clients.impressions, b"free")
        assert values(read(consumer, 1) + consumer.poll(0.2)) == [b"free"]
        consumer.pause([])
        assert sorted(values(read(consumer, 2))) == [b"by partition", b"by topic"]


def test_the_next_member_starts_at_the_commit(clients):
    clients.send(clients.impressions, b"a", b"b", b"c")
    with clients.consumer() as consumer:
        read(consumer, 3)

        def commit():
            consumer.commit({(clients.impressions, 0): 1})
            consumer.poll(0)
            return clients.committed()

        eventually(commit, equals=1)
    with clients.consumer() as consumer:
        assert values(read(consumer, 2)) == [b"b", b"c"]
    assert clients.committed() == 1
