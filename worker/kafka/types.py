"""What the worker needs from a Kafka client."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple, Protocol

# Only a backlog fills a batch. The larger it is, the more records share each campaign's overhead.
MAX_BATCH = 16_000
# Parsed, a record can take twenty times its size.
MAX_BATCH_BYTES = 2_000_000
# The worker handles all that it has fetched before it fetches again. With larger fetches, a
# backlog of impressions would keep feedback waiting.
PARTITION_FETCH_BYTES = 256 * 1024
SESSION_TIMEOUT_MS = 10_000
HEARTBEAT_MS = 1_000
SEND_BATCH_BYTES = 128 * 1024
FLUSH_SECONDS = 15
READ_PATIENCE_SECONDS = 30

_KEY, _VALUE = attrgetter("key"), attrgetter("value")


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    appended: int
    """The record's Kafka timestamp, in milliseconds since the epoch."""
    key: bytes | None
    value: bytes | None


new_record: Callable[[tuple[object, ...]], Record] = partial(tuple.__new__, Record)
"""A faster Record(*fields): it skips NamedTuple's constructor, which is written in Python."""

Partition = tuple[str, int]
"""A topic, and the number of one of its partitions."""

Outgoing = tuple[bytes | None, bytes | None, int | None]
"""Key, value and partition. If the partition is None, the key's hash chooses it."""


class Consumer(Protocol):
    """A member of the group that reads impressions and feedback, committed records only."""

    skipped: list[tuple[str, int, int]]
    """Each topic, partition and offset that Kafka no longer had, so reading went on from the
    oldest record that it did have."""

    def poll(self, seconds: float) -> list[Record]:
        """Return as soon as there are records, or with none after this many seconds."""

    def rewind(self, records: Sequence[Record]) -> None:
        """Go back, so that later polls return these records, and all after them, again."""

    def pause(self, topics: Collection[str], partitions: Collection[Partition] = ()) -> None:
        """Read nothing from these topics and these single partitions, and resume the others."""

    def assignment(self) -> set[Partition]: ...

    def commit(self, not_past: Mapping[Partition, int]) -> None:
        """Commit what was polled, up to those offsets. If that fails, it is read again later."""

    def close(self) -> None:
        """Leave the group without committing."""


class Tail(Protocol):
    """Follows one partition from a given offset, outside any consumer group."""

    def poll(self, seconds: float) -> list[Record]:
        """Return as soon as there are records, or with none after this many seconds."""

    def close(self) -> None: ...


class Publisher(Protocol):
    def send(self, topic: str, records: Sequence[Outgoing]) -> None: ...

    def flush(self) -> None:
        """Return only if Kafka has acknowledged every record sent so far."""

    def close(self) -> None: ...


def size_of(records: Sequence[Record]) -> int:
    """The bytes of their keys and values."""
    return sum(sum(map(len, filter(None, map(part, records)))) for part in (_KEY, _VALUE))


def in_batches(records: list[Record]) -> list[list[Record]]:
    """In their order. Each batch has at most MAX_BATCH_BYTES, or else one record."""
    if len(records) < 2 or size_of(records) <= MAX_BATCH_BYTES:
        return [records]
    half = len(records) // 2
    return in_batches(records[:half]) + in_batches(records[half:])


def first_offsets(records: Sequence[Record]) -> dict[Partition, int]:
    return {(record.topic, record.partition): record.offset for record in reversed(records)}
