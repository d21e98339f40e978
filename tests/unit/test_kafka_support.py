import threading

import psutil
import pytest
from confluent_kafka import Consumer
from hypothesis import given
from hypothesis import strategies as st
from kafka.partitioner import murmur2

from schemas.errors import UnavailableError
from schemas.settings import Settings
from tests.support.ports import free_port
from tests.support.waiting import eventually
from worker.kafka import open_publisher
from worker.kafka.admin import Admin
from worker.kafka.confluent_support import PREFETCH, open_client
from worker.kafka.partitions import partitions_of


def test_failing_to_connect_names_the_cause_and_leaves_no_thread():
    nowhere = f"127.0.0.1:{free_port()}"
    settings = Settings(
        kafka_bootstrap_servers=nowhere, kafka_options={"bootstrap_timeout_ms": 500}
    )
    before = set(threading.enumerate())
    with pytest.raises(UnavailableError, match=r"(?i)refused"):
        Admin(settings).members()
    assert set(threading.enumerate()) <= before


@given(st.lists(st.binary(min_size=1, max_size=40)), st.integers(1, 1000))
def test_keys_go_to_the_partitions_that_kafka_would_choose(keys, partitions):
    assert partitions_of(keys, partitions) == [(murmur2(k) & 0x7FFFFFFF) % partitions for k in keys]


def test_a_closed_confluent_publisher_leaves_no_thread_behind():
    """Even with a record that no broker will take, and before any garbage is collected."""
    settings = Settings(
        kafka_bootstrap_servers=f"127.0.0.1:{free_port()}", kafka_client="confluent-kafka"
    )
    process = psutil.Process()
    before = {thread.id for thread in process.threads()}
    publisher = open_publisher(settings)
    publisher.send("topic", [(None, b"unsent", 0)])
    own = {thread.id for thread in process.threads()} - before
    publisher.close()
    assert own
    eventually(lambda: own & {thread.id for thread in process.threads()}, 10, equals=set())


def test_a_large_message_size_for_the_producer_leaves_a_consumer_its_small_fetches():
    settings = Settings(
        kafka_bootstrap_servers=f"127.0.0.1:{free_port()}",
        confluent_options={"message.max.bytes": 5_000_000},
    )
    consumer = open_client(Consumer, settings, {"group.id": "a", **PREFETCH})
    assert consumer.assignment() == []
    consumer.close()
