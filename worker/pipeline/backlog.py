"""Records that wait in memory for their campaign, so that the records behind them need not."""

import math
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from itertools import islice

from msgspec import Struct, field

from worker.kafka.types import (
    MAX_BATCH_BYTES,
    Partition,
    Record,
    first_offsets,
    in_batches,
    size_of,
)

# What Python needs for a record, besides its key and value.
_RECORD_BYTES = 250
_SHORTEST_TURN = 8


class _Queue(Struct):
    records: deque[Record] = field(default_factory=deque)
    turn: int = _SHORTEST_TURN
    """How many records it gets to try next. Those that it does not finish are parsed in vain."""
    due_at: float = 0


def _memory_of(records: Sequence[Record]) -> int:
    return size_of(records) + _RECORD_BYTES * len(records)


class Backlog:
    """For one topic. A campaign's records stay in the order of their offsets.

    Each campaign remembers the last offset that it has counted, so others may overtake it.
    """

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._queues: dict[str, _Queue] = {}
        self._bytes = 0
        self._last_offsets: dict[Partition, int] = {}

    @property
    def campaigns(self) -> Collection[str]:
        return self._queues.keys()

    @property
    def is_full(self) -> bool:
        """The rest of the topic must then wait in Kafka."""
        return self._bytes > self._most_bytes

    def seconds_to_next_turn(self) -> float:
        due_at = min((queue.due_at for queue in self._queues.values()), default=math.inf)
        return max(due_at - time.monotonic(), 0)

    def first_offsets(self) -> dict[Partition, int]:
        """No commit may pass them."""
        return first_offsets(sorted(r for queue in self._queues.values() for r in queue.records))

    def add(self, name: str, records: Sequence[Record]) -> None:
        self._queues[name].records.extend(records)
        self._note(records)

    def turns(self) -> dict[str, list[Record]]:
        """The first records of the campaigns that are due. They stay here until `end_turn`."""
        turns, size, now = {}, 0, time.monotonic()
        for name, queue in self._queues.items():
            if queue.due_at <= now and size < MAX_BATCH_BYTES:
                turns[name] = in_batches(list(islice(queue.records, queue.turn)))[0]
                size += _memory_of(turns[name])
        return turns

    def end_turn(self, name: str, taken: int, left: Sequence[Record], rest_seconds: float) -> None:
        """`left` takes the place of the first `taken` records, and the campaign goes last."""
        queue = self._queues.pop(name, None) or _Queue()
        self._bytes -= _memory_of([queue.records.popleft() for _ in range(taken)])
        queue.records.extendleft(reversed(left))
        self._note(left)
        queue.turn = max(2 * (taken - len(left)), _SHORTEST_TURN)
        queue.due_at = time.monotonic() + rest_seconds
        if queue.records:
            self._queues[name] = queue

    def drop_repeats(self, polled: Sequence[Record]) -> None:
        """After a rewind or a rebalance, polls bring again what is waiting here."""
        firsts = first_offsets(polled)
        if again := {p: n for p, n in firsts.items() if n <= self._last_offsets.get(p, -1)}:
            self._keep(lambda r: r.offset < again.get((r.topic, r.partition), math.inf))

    def drop_all_but(self, assigned: Collection[Partition]) -> None:
        """Whoever gets a partition reads what was not committed."""
        if any(partition not in assigned for partition in self._last_offsets):
            self._keep(lambda record: (record.topic, record.partition) in assigned)

    def _keep(self, is_kept: Callable[[Record], bool]) -> None:
        queues, self._queues, self._bytes, self._last_offsets = self._queues, {}, 0, {}
        for name, queue in queues.items():
            self.end_turn(name, 0, list(filter(is_kept, queue.records)), 0)

    def _note(self, records: Sequence[Record]) -> None:
        self._bytes += _memory_of(records)
        for partition, offset in first_offsets(records[::-1]).items():
            self._last_offsets[partition] = max(offset, self._last_offsets.get(partition, -1))
