"""Following one partition on confluent-kafka."""

from contextlib import suppress

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from schemas.settings import Settings
from worker.kafka.confluent_support import (
    PREFETCH,
    REQUEST_TIMEOUT_SECONDS,
    classify,
    next_messages,
    open_client,
    records_and_events,
)
from worker.kafka.types import Record


class ConfluentTail:
    def __init__(self, settings: Settings, topic: str, partition: int, offset: int) -> None:
        self._settings = settings
        options = {
            # librdkafka demands a group, but this consumer neither joins it nor commits.
            "group.id": settings.group,
            "enable.auto.commit": False,
            **PREFETCH,
            "fetch.error.backoff.ms": 50,
        }
        self._consumer = open_client(confluent_kafka.Consumer, settings, options)
        # Left to itself, a new consumer can idle for a second before it has found the leader.
        with suppress(KafkaException):
            self._consumer.list_topics(topic, timeout=REQUEST_TIMEOUT_SECONDS)
        self._consumer.assign([TopicPartition(topic, partition, offset)])

    def poll(self, seconds: float) -> list[Record]:
        records, events = records_and_events(next_messages(self._consumer, seconds))
        for problem in (event.error() for event in events):
            if problem.fatal() or problem.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise classify(problem, self._settings)
        return records

    def close(self) -> None:
        with suppress(KafkaException):
            self._consumer.close()
