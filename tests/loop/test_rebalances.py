"""The ways of sharing partitions that the clients' options can choose."""

import json
from contextlib import ExitStack, closing

import pytest

from schemas.errors import UnavailableError
from tests.support.waiting import eventually
from tests.support.world import said
from worker.kafka import open_consumer

COOPERATIVE = "cooperative-sticky"


def options(strategy):
    return {"partition.assignment.strategy": strategy, "heartbeat.interval.ms": 100}


@pytest.fixture
def world(make_world):
    return make_world(
        kafka_client="confluent-kafka", confluent_options=options(COOPERATIVE), partitions=2
    )


@pytest.fixture
def join(world):
    world.layout()
    with ExitStack() as stack:

        def join(strategy=COOPERATIVE):
            settings = world.settings.model_copy(update={"confluent_options": options(strategy)})
            return stack.enter_context(closing(open_consumer(settings, "a-worker")))

        yield join


def send_to_every_partition(world, count=1):
    """Returns the topic, partition and offset of each record."""
    sent = [
        world.producer.send(topic, b"{}", partition=partition)
        for topic in (world.topics.impressions, world.topics.feedback)
        for partition in range(2)
        for _ in range(count)
    ]
    return {(at.topic, at.partition, at.offset) for at in (future.get(60) for future in sent)}


def read_until(wanted, *consumers):
    read = set()

    def missing():
        read.update(record[:3] for consumer in consumers for record in consumer.poll(0.05))
        return wanted - read

    eventually(missing, 30, equals=set())


def assigned(consumer):
    return {(each.topic, each.partition) for each in consumer._consumer.assignment()}


def wait_until_shared(*consumers):
    def shares():
        for consumer in consumers:
            consumer.poll(0.05)
        return {len(assigned(consumer)) for consumer in consumers}

    eventually(shares, equals={4 // len(consumers)})


def test_a_cooperative_worker_reads_on_past_expired_records(world):
    world.create()
    first = world.start_worker()
    world.decide("a")
    first.stop()
    world.impress("expires")
    world.expire(world.topics.impressions)
    worker = world.start_worker()
    said(worker, "1 impressions records expired", 30)
    world.decide("b")
    assert world.total("shown") == 2
    assert "Waiting" not in worker.log.read_text()


def test_a_consumer_commits_what_it_keeps_and_not_what_it_gave_up(world, join):
    first = join()
    read_until(send_to_every_partition(world), first)
    wait_until_shared(first, join())
    kept, layout = assigned(first), world.layout()
    inputs = layout.impressions, layout.feedback

    def committed():
        first.commit({})
        first.poll(0)
        return world.kafka.committed(*inputs)

    expected = {topic.id: [int((topic.name, p) in kept) for p in range(2)] for topic in inputs}
    eventually(committed, 20, equals=expected)


class RebalancedWhileConsuming:
    """The real client, whose first batch lasts until another member has taken partitions."""

    def __init__(self, client, add_member):
        self._client, self._add_member = client, add_member
        self.other = None

    def __getattr__(self, name):
        return getattr(self._client, name)

    def consume(self, *arguments):
        messages = self._client.consume(*arguments)
        self.other = self.other or self._add_member()
        while len(self._client.assignment()) == 4:
            self.other._consumer.poll(0)
            messages += self._client.consume(1000, 0.05)
        return messages


@pytest.mark.parametrize("strategy", [COOPERATIVE, "range"])
def test_a_rebalance_in_the_middle_of_a_batch_loses_nothing(world, join, strategy):
    first = join(strategy)
    wait_until_shared(first)
    read_until(send_to_every_partition(world), first)
    sent = send_to_every_partition(world, 3)
    client = first._consumer = RebalancedWhileConsuming(first._consumer, lambda: join(strategy))
    while not client.other:
        batch = first.poll(0.05)
    first._consumer = client._client
    assert {record[:2] for record in batch} <= assigned(first)
    read_until(sent - {record[:3] for record in batch}, first, client.other)


@pytest.mark.parametrize("strategy", [COOPERATIVE, "range"])
def test_a_partition_that_was_taken_while_paused_is_read_when_it_returns(world, join, strategy):
    first = join(strategy)
    read_until(send_to_every_partition(world), first)
    first.pause(world.topics)
    wait_until_shared(first, second := join(strategy))
    first.pause(())
    second._consumer.unsubscribe()
    second.poll(0.5)
    wait_until_shared(first)
    read_until(send_to_every_partition(world), first)


def test_a_consumer_says_when_the_group_uses_another_strategy(join):
    wait_until_shared(join("range"))
    latecomer = join(COOPERATIVE)
    with pytest.raises(UnavailableError, match=r"partition\.assignment\.strategy"):
        eventually(lambda: latecomer.poll(0.05), 20)


@pytest.mark.parametrize(
    ("variable", "option", "value"),
    [
        ("ADBANDIT_CONFLUENT_OPTIONS", "group.protocol", "consumer"),
        ("ADBANDIT_KAFKA_OPTIONS", "partition_assignment_strategy", [COOPERATIVE]),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(world, variable, option, value):
    for command in ("worker", "check"):
        done = world.run(command, env={variable: json.dumps({option: value})}, status=1)
        assert f"{variable}: {option}" in done.stdout + done.stderr
