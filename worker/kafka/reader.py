"""Reading a known stretch of a topic, outside any consumer group."""

import time
from collections.abc import Generator, Sequence
from contextlib import suppress

from kafka import KafkaConsumer, errors

from schemas.errors import UnavailableError
from schemas.settings import Settings
from worker.kafka import require_confluent
from worker.kafka.admin import Topic
from worker.kafka.python_support import as_records, classify_errors, open_client
from worker.kafka.types import READ_PATIENCE_SECONDS, Record

# For fewer records, librdkafka's slower start outweighs its faster decoding.
_FEWEST_FOR_CONFLUENT = 10_000
_POLL_MS = 100
_FETCH_WAIT_MS = 20
_CLOSE_TIMEOUT_MS = 1000
_RECORDS_PER_POLL = 10_000
_FETCH_BYTES = 1024 * 1024
_FIRST_RECORD_FETCH_BYTES = 16 * 1024


def read_range(
    settings: Settings,
    topic: Topic,
    starts: Sequence[int],
    ends: Sequence[int],
    first_only: bool = False,
) -> Generator[Record]:
    """Committed records from `starts` up to `ends`, in order within each partition.

    With `first_only`, just the first such record of each partition. Records that expire before they
    are read are passed over, so a caller that needs them all looks at the beginnings afterwards.
    """
    ranges = {
        p: (a, b) for p, a, b in zip(topic.all_partitions, starts, ends, strict=True) if a < b
    }
    if not ranges:
        return
    is_long = not first_only and sum(b - a for a, b in ranges.values()) >= _FEWEST_FOR_CONFLUENT
    if is_long and settings.kafka_client == "confluent-kafka":
        require_confluent()
        from worker.kafka.confluent_reader import read_ranges

        yield from read_ranges(settings, topic.name, {p.partition: r for p, r in ranges.items()})
        return
    consumer = open_client(
        KafkaConsumer,
        settings,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        max_poll_records=1 if first_only else _RECORDS_PER_POLL,
        max_partition_fetch_bytes=_FIRST_RECORD_FETCH_BYTES if first_only else _FETCH_BYTES,
        fetch_max_wait_ms=_FETCH_WAIT_MS,
    )
    try:
        with classify_errors(settings):
            consumer.assign(list(ranges))
            for partition, (start, _) in ranges.items():
                consumer.seek(partition, start)
            # Left to itself, a new consumer idles for 200 ms before it has found the leaders.
            with suppress(errors.KafkaError):
                consumer._manager.run(consumer._manager.cluster.refresh_metadata)
            deadline = time.monotonic() + READ_PATIENCE_SECONDS
            while ranges:
                for partition, messages in consumer.poll(_POLL_MS).items():
                    start, end = ranges[partition]
                    wanted = [m for m in messages if start <= m.offset < end]
                    yield from as_records({partition: wanted[:1] if first_only else wanted})
                    deadline = time.monotonic() + READ_PATIENCE_SECONDS
                    if first_only:
                        ranges[partition] = (0, 0)  # An empty range counts as finished, below.
                ended = [p for p in ranges if (consumer.position(p, 0) or 0) >= ranges[p][1]]
                for partition in ended:
                    consumer.pause(partition)
                    del ranges[partition]
                if time.monotonic() > deadline:
                    raise UnavailableError(f"Kafka has stopped sending records of {topic.name}")
    finally:
        consumer.close(autocommit=False, timeout_ms=_CLOSE_TIMEOUT_MS)
