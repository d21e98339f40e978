"""Following one partition on kafka-python."""

from contextlib import suppress

from kafka import KafkaConsumer, TopicPartition, errors

from schemas.settings import Settings
from worker.kafka.python_support import as_records, classify_errors, open_client
from worker.kafka.types import MAX_BATCH, Record

_CLOSE_TIMEOUT_MS = 1000


class PythonTail:
    def __init__(self, settings: Settings, topic: str, partition: int, offset: int) -> None:
        self._settings = settings
        self._consumer = open_client(
            KafkaConsumer, settings, enable_auto_commit=False, max_poll_records=MAX_BATCH
        )
        followed = TopicPartition(topic, partition)
        self._consumer.assign([followed])
        self._consumer.seek(followed, offset)
        # Left to itself, a new consumer idles for 200 ms before it has found the leader.
        with suppress(errors.KafkaError):
            self._consumer._manager.run(self._consumer._manager.cluster.refresh_metadata)

    def poll(self, seconds: float) -> list[Record]:
        with classify_errors(self._settings):
            return as_records(self._consumer.poll(seconds * 1000))

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=_CLOSE_TIMEOUT_MS)
