"""Reading a long stretch of a topic on confluent-kafka."""

import time
from collections.abc import Generator, Mapping
from contextlib import closing

import confluent_kafka
from confluent_kafka import KafkaError, TopicPartition

from schemas.errors import UnavailableError
from schemas.settings import Settings
from worker.kafka import types
from worker.kafka.confluent_support import (
    PREFETCH,
    classify,
    next_messages,
    open_client,
    records_and_events,
)
from worker.kafka.types import Record

_RANGE_POLL_SECONDS = 0.02


def read_ranges(
    settings: Settings, topic: str, ranges: Mapping[int, tuple[int, int]]
) -> Generator[Record]:
    """What `read_range` gives, for these partitions' starts and ends."""
    options = {
        # librdkafka demands a group, but this consumer neither joins it nor commits.
        "group.id": settings.group,
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
        "isolation.level": "read_committed",
        "enable.partition.eof": True,
        **PREFETCH,
        "fetch.wait.max.ms": 20,
    }
    unfinished = {partition: end for partition, (_, end) in ranges.items()}
    with closing(open_client(confluent_kafka.Consumer, settings, options)) as consumer:
        consumer.assign([TopicPartition(topic, p, start) for p, (start, _) in ranges.items()])
        deadline = time.monotonic() + types.READ_PATIENCE_SECONDS
        while unfinished:
            records, events = records_and_events(next_messages(consumer, _RANGE_POLL_SECONDS))
            yield from [r for r in records if r.offset < unfinished.get(r.partition, 0)]
            reached = {record.partition: record.offset + 1 for record in records}
            for event in events:
                problem = event.error()
                if problem.code() == KafkaError._PARTITION_EOF:
                    partition = event.partition()
                    reached[partition] = max(event.offset(), reached.get(partition, 0))
                elif problem.fatal() or problem.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    raise classify(problem, settings)
            for partition in [p for p, end in unfinished.items() if reached.get(p, 0) >= end]:
                consumer.pause([TopicPartition(topic, partition)])
                del unfinished[partition]
            if records:
                deadline = time.monotonic() + types.READ_PATIENCE_SECONDS
            elif time.monotonic() > deadline:
                raise UnavailableError(f"Kafka has stopped sending records of {topic}")
