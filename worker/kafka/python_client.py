"""The consumer and publisher on kafka-python."""

import logging
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from kafka import (
    AsyncConsumerRebalanceListener,
    KafkaConsumer,
    KafkaProducer,
    TopicPartition,
    errors,
)

from schemas.errors import UnavailableError
from schemas.settings import Settings
from worker.kafka import types
from worker.kafka.partitions import partitions_of
from worker.kafka.python_patches import waking_once
from worker.kafka.python_support import as_records, classify_errors, offset_to_commit, open_client
from worker.kafka.types import Outgoing, Partition, Record

log = logging.getLogger(__name__)

# kafka-python can stay in a rebalance for good. After this long poll() raises, and the worker
# opens a new consumer.
_REBALANCE_DEADLINE_SECONDS = 45
_REBALANCE_POLL_SECONDS = 1.0
# How long the broker may hold a fetch for which it has no records yet.
_BUSY_FETCH_WAIT_MS = 5
_IDLE_FETCH_WAIT_MS = 1000
_COMMIT_TIMEOUT_MS = 3000
_CLOSE_TIMEOUT_MS = 2000
_SEND_TIMEOUT_MS = 5000
# With fewer keys than this, numpy's overhead outweighs what it saves.
_FEWEST_KEYS_TO_HASH_TOGETHER = 100


class _Rebalances(AsyncConsumerRebalanceListener):  # type: ignore[misc]
    """Records since when a rebalance has been going on, if one is.

    It must not commit: it runs on kafka-python's I/O thread, where that breaks every later poll.
    """

    def __init__(self) -> None:
        self.since: float | None = time.monotonic()
        self.committed: dict[Any, Any] = {}

    async def on_partitions_revoked(self, revoked: object) -> None:
        self.since = self.since or time.monotonic()

    async def on_partitions_assigned(self, assigned: object) -> None:
        self.since, self.committed = None, {}


class PythonConsumer:
    def __init__(self, settings: Settings, client_id: str) -> None:
        self.skipped: list[tuple[str, int, int]] = []
        self._settings = settings
        self._rebalances = _Rebalances()
        self._consumer = open_client(
            KafkaConsumer,
            settings,
            client_id=client_id,
            group_id=settings.group,
            enable_auto_commit=False,
            # If the client reset offsets by itself, nobody would learn that records expired unread.
            auto_offset_reset="none",
            isolation_level="read_committed",
            max_poll_records=types.MAX_BATCH,
            max_partition_fetch_bytes=types.PARTITION_FETCH_BYTES,
            session_timeout_ms=types.SESSION_TIMEOUT_MS,
            heartbeat_interval_ms=types.HEARTBEAT_MS,
        )
        topics = settings.topics
        with classify_errors(settings):
            # A first join without this metadata would assign nothing, and have to be done again.
            self._consumer.partitions_for_topic(topics.feedback)
        self._consumer.subscribe([topics.feedback, topics.impressions], listener=self._rebalances)

    def poll(self, seconds: float) -> list[Record]:
        with classify_errors(self._settings):
            records = self._poll(seconds)
            # kafka-python has one fetch open per broker, and leaves out partitions whose records
            # it still holds. If the others are empty, the busy ones wait until that fetch times
            # out. So the wait is short under load, and long when idle, to save CPU.
            wait_ms = _BUSY_FETCH_WAIT_MS if records else _IDLE_FETCH_WAIT_MS
            self._consumer._fetcher.config["fetch_max_wait_ms"] = wait_ms
            # kafka-python discards a group join that completes between two polls. So during a
            # rebalance, poll again at once and for longer.
            if not records and (since := self._rebalances.since):
                if time.monotonic() - since > _REBALANCE_DEADLINE_SECONDS:
                    raise UnavailableError("Kafka has not let this worker join its group")
                records = self._poll(_REBALANCE_POLL_SECONDS)
            return records

    def _poll(self, seconds: float) -> list[Record]:
        if self._rebalances.since:
            # kafka-python forgets a rebalance that new partitions caused if a poll times out in
            # the middle of it, so remind it.
            self._consumer._coordinator.request_rejoin()
        try:
            return as_records(self._consumer.poll(seconds * 1000))
        except errors.OffsetOutOfRangeError as error:
            for (topic, number), offset in error.args[0].items():
                self.skipped.append((topic, number, offset))
            self._consumer.seek_to_beginning(*error.args[0])
        except errors.NoOffsetForPartitionError as error:
            # The group's offsets are set before it first joins, so these partitions are new.
            self._consumer.seek_to_beginning(*error.args[0])
        return []

    def rewind(self, records: Sequence[Record]) -> None:
        for partition, offset in types.first_offsets(records).items():
            self._consumer.seek(TopicPartition(*partition), offset)

    def pause(self, topics: Collection[str], partitions: Collection[Partition] = ()) -> None:
        assigned = self._consumer.assignment()
        paused = {each for each in assigned if each.topic in topics or each in partitions}
        self._consumer.pause(*paused)
        self._consumer.resume(*assigned - paused)

    def assignment(self) -> set[Partition]:
        return set(self._consumer.assignment())

    def commit(self, not_past: Mapping[Partition, int]) -> None:
        if self._rebalances.since:
            return
        try:
            # A transaction ends with a marker that takes up an offset but is never polled. The
            # position is past it, so committing the position lets the lag reach zero.
            positions = {p: self._consumer.position(p, 0) for p in self._consumer.assignment()}
            offsets = {
                p: offset_to_commit(min(n, not_past.get(p, n))) for p, n in positions.items() if n
            }
            if offsets and offsets != self._rebalances.committed:
                self._consumer.commit(offsets, timeout_ms=_COMMIT_TIMEOUT_MS)
                self._rebalances.committed = offsets
        except errors.KafkaError as error:
            log.debug("Offsets were not committed: %s", error)

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=_CLOSE_TIMEOUT_MS)


class PythonPublisher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._unconfirmed: list[Any] = []
        self._producer = open_client(
            KafkaProducer,
            settings,
            batch_size=types.SEND_BATCH_BYTES,
            max_block_ms=_SEND_TIMEOUT_MS,
        )

    def send(self, topic: str, records: Sequence[Outgoing]) -> None:
        send = self._producer.send
        with classify_errors(self._settings):
            # This may have to fetch metadata, which needs the producer's sending thread. So it
            # comes before waking_once(), which lets that thread sleep.
            partitions = len(self._producer.partitions_for(topic))
            if len(records) >= _FEWEST_KEYS_TO_HASH_TOGETHER:
                records = _partitioned(records, partitions)
            try:
                with waking_once(self._producer):
                    self._unconfirmed += [send(topic, v, k, None, p) for k, v, p in records]
            except ValueError as error:
                raise UnavailableError(f"Kafka's partitions have changed: {error}") from None

    def flush(self) -> None:
        if not self._unconfirmed:
            return
        with classify_errors(self._settings):
            self._producer.flush(types.FLUSH_SECONDS)
            # kafka-python's flush() returns normally even if sends have failed, so check each.
            for future in self._unconfirmed:
                if not future.succeeded():
                    future.get(timeout=1)
        self._unconfirmed.clear()

    def close(self) -> None:
        try:
            self._producer.close(timeout=0)
        except errors.KafkaError:
            # close() can raise before it has stopped its thread, which would go on sending.
            self._producer._sender.force_close()


def _partitioned(records: Sequence[Outgoing], partitions: int) -> Sequence[Outgoing]:
    # A record with no key gets a stand-in, whose hash is not used.
    hashed = partitions_of([key or b"-" for key, _, _ in records], partitions)
    return [
        (key, value, by_key if key and named is None else named)
        for (key, value, named), by_key in zip(records, hashed, strict=True)
    ]
