"""The consumer and publisher on confluent-kafka, the optional faster client."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

import confluent_kafka
from confluent_kafka import OFFSET_STORED, KafkaError, KafkaException, Message, TopicPartition

from schemas.errors import UnavailableError
from schemas.settings import Settings
from worker.kafka import types
from worker.kafka.confluent_support import (
    PREFETCH,
    REQUEST_TIMEOUT_SECONDS,
    USER_MUST_FIX,
    classify,
    open_client,
    records_and_events,
    waiting_messages,
)
from worker.kafka.types import Outgoing, Partition, Record

log = logging.getLogger(__name__)

_PARTITION_BY_KEY = -1
_PARTITION, _OFFSET = itemgetter(0, 1), itemgetter(2)


class ConfluentConsumer:
    def __init__(self, settings: Settings, client_id: str) -> None:
        self.skipped: list[tuple[str, int, int]] = []
        self._settings = settings
        # The next offset to read in each partition, which is what gets committed. librdkafka's
        # own positions will not do, because they do not go back after a rewind.
        self._next: dict[Partition, int] = {}
        self._committed: dict[Partition, int] = {}
        self._rebalanced = False
        strategy = settings.confluent_options.get("partition.assignment.strategy")
        self._cooperative = "cooperative" in str(strategy)
        self._consumer = open_client(
            confluent_kafka.Consumer,
            settings,
            {
                "client.id": client_id,
                "group.id": settings.group,
                "enable.auto.commit": False,
                "auto.offset.reset": "error",
                "isolation.level": "read_committed",
                # A transaction ends with a marker that takes up an offset but is never polled.
                # Only the end-of-partition event gives the offset past it.
                "enable.partition.eof": True,
                **PREFETCH,
                "fetch.wait.max.ms": 250,
                "session.timeout.ms": types.SESSION_TIMEOUT_MS,
                "heartbeat.interval.ms": types.HEARTBEAT_MS,
                "on_commit": self._after_commit,
            },
        )
        self._consumer.subscribe(
            [settings.topics.feedback, settings.topics.impressions],
            on_assign=self._assigned,
            on_revoke=self._revoked,
            on_lost=self._revoked,
        )

    def _assigned(self, _consumer: object, _partitions: object) -> None:
        self._rebalanced = True

    def _revoked(self, consumer: Any, partitions: list[Any]) -> None:
        """In a cooperative group these are only some of the partitions, and the rest stay."""
        self._rebalanced = True
        for revoked in partitions:
            self._next.pop((revoked.topic, revoked.partition), None)
        self._committed = {}
        # librdkafka would keep them paused if they came back.
        consumer.resume(partitions)

    def _after_commit(self, error: Any, partitions: list[Any]) -> None:
        if error or any(each.error for each in partitions):
            log.debug("Offsets were not committed: %s", error)
            self._committed = {}

    def poll(self, seconds: float) -> list[Record]:
        try:
            # consume() alone would wait its whole timeout for a full batch.
            first = self._consumer.poll(seconds)
            if first is None:
                return []
            self._rebalanced = False
            messages = [first, *waiting_messages(self._consumer)]
        except KafkaException as error:
            raise classify(error.args[0], self._settings) from None
        if self._rebalanced:
            self._put_back(messages)
            return []

        records, events = records_and_events(messages)
        last = dict(zip(map(_PARTITION, records), map(_OFFSET, records), strict=True))
        self._next |= {partition: offset + 1 for partition, offset in last.items()}
        self._handle(events)
        return records

    def _put_back(self, messages: list[Any]) -> None:
        """Give up a batch in the middle of which the group was rebalanced.

        Whoever gets a revoked partition reads it from the committed offset. The others are read
        again too, because librdkafka pauses and resumes them, which can cut or repeat their part.
        """
        kept = self.assignment()
        ours = [m for m in messages if m.topic() is None or (m.topic(), m.partition()) in kept]
        firsts = {(m.topic(), m.partition()): m.offset() for m in reversed(ours) if not m.error()}
        for partition, offset in firsts.items():
            try:
                self._consumer.seek(TopicPartition(*partition, offset))
                self._next[partition] = offset
            except KafkaException as error:
                # One that was revoked and has just come back cannot seek yet, and need not.
                if error.args[0].code() != KafkaError._STATE:
                    raise classify(error.args[0], self._settings) from None
        # The end of a partition must not be committed before the records that were put back.
        self._handle(
            [
                event
                for event in filter(Message.error, ours)
                if event.error().code() != KafkaError._PARTITION_EOF
                or (event.topic(), event.partition()) not in firsts
            ]
        )

    def assignment(self) -> set[Partition]:
        return {(each.topic, each.partition) for each in self._consumer.assignment()}

    def _handle(self, events: list[Any]) -> None:
        out_of_range = []
        for event in events:
            partition, problem = (event.topic(), event.partition()), event.error()
            if problem.code() == KafkaError._PARTITION_EOF:
                self._next[partition] = max(event.offset(), self._next.get(partition, 0))
            elif problem.code() == KafkaError._AUTO_OFFSET_RESET:
                out_of_range.append(TopicPartition(*partition))
            elif problem.code() == KafkaError.INCONSISTENT_GROUP_PROTOCOL:
                raise UnavailableError(
                    "the workers in the group have another partition.assignment.strategy: "
                    "this one can join once they have all stopped"
                )
            elif problem.fatal() or problem.code() in USER_MUST_FIX:
                raise classify(problem, self._settings)
        if out_of_range:
            self._start_afresh(out_of_range)

    def _start_afresh(self, partitions: list[Any]) -> None:
        try:
            for partition in self._consumer.committed(partitions, timeout=REQUEST_TIMEOUT_SECONDS):
                key = partition.topic, partition.partition
                if (offset := self._next.get(key, partition.offset)) >= 0:
                    self.skipped.append((*key, offset))
                self._next[key] = self._consumer.get_watermark_offsets(
                    partition, timeout=REQUEST_TIMEOUT_SECONDS
                )[0]
            # librdkafka refuses a seek on a partition whose offset was out of range. Reading
            # resumes only when the partition is assigned again.
            if self._cooperative:
                self._consumer.incremental_unassign(partitions)
                self._consumer.incremental_assign(
                    self._at_next({(each.topic, each.partition) for each in partitions})
                )
            else:
                self._consumer.assign(self._at_next(self.assignment()))
        except KafkaException as error:
            raise classify(error.args[0], self._settings) from None

    def _at_next(self, partitions: set[Partition]) -> list[Any]:
        return [TopicPartition(*each, self._next.get(each, OFFSET_STORED)) for each in partitions]

    def rewind(self, records: Sequence[Record]) -> None:
        try:
            for partition, offset in types.first_offsets(records).items():
                self._next[partition] = offset
                self._consumer.seek(TopicPartition(*partition, offset))
        except KafkaException as error:
            raise classify(error.args[0], self._settings) from None

    def pause(self, topics: Collection[str], partitions: Collection[Partition] = ()) -> None:
        assigned = self.assignment()
        paused = {each for each in assigned if each[0] in topics or each in partitions}
        self._consumer.pause([TopicPartition(*each) for each in paused])
        self._consumer.resume([TopicPartition(*each) for each in assigned - paused])

    def commit(self, not_past: Mapping[Partition, int]) -> None:
        due = {partition: min(n, not_past.get(partition, n)) for partition, n in self._next.items()}
        if due and due != self._committed:
            # A synchronous commit has no timeout, and would hang while Kafka is away.
            with suppress(KafkaException):
                offsets = [TopicPartition(*partition, offset) for partition, offset in due.items()]
                self._consumer.commit(offsets=offsets, asynchronous=True)
                self._committed = due

    def close(self) -> None:
        with suppress(KafkaException):
            self._consumer.close()


class ConfluentPublisher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._failure: Any = None
        self._producer = open_client(
            confluent_kafka.Producer,
            settings,
            {
                "enable.idempotence": True,
                # Hash keys as Java and kafka-python do. librdkafka's own default is CRC32.
                "partitioner": "murmur2_random",
                "linger.ms": 1,
                "message.max.bytes": 1024 * 1024,
                "batch.size": types.SEND_BATCH_BYTES,
                "queue.buffering.max.messages": 1_000_000,
                "delivery.report.only.error": True,
                "on_delivery": self._failed,
            },
        )

    def _failed(self, error: Any, _message: object) -> None:
        self._failure = self._failure or error

    def send(self, topic: str, records: Sequence[Outgoing]) -> None:
        produce = self._producer.produce
        try:
            for key, value, partition in records:
                produce(topic, value, key, _PARTITION_BY_KEY if partition is None else partition)
        except KafkaException as error:
            raise classify(error.args[0], self._settings) from None
        except BufferError:
            raise UnavailableError("Kafka is not taking decisions") from None

    def flush(self) -> None:
        unconfirmed = self._producer.flush(types.FLUSH_SECONDS)
        if self._failure:
            raise classify(self._failure, self._settings)
        if unconfirmed:
            raise classify(KafkaError(KafkaError._TIMED_OUT), self._settings)

    def close(self) -> None:
        self._producer.purge()
        # Left to the garbage collector, it could be destroyed on its own thread, while that fetches
        # a token. librdkafka then aborts the process.
        self._producer.close()
