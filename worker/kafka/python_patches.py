"""Fixes for faults in kafka-python that no option avoids.

Importing this module applies four patches to the whole process. Each has a test in tests/loop
that fails once kafka-python no longer needs it.
"""

import random
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial, wraps
from typing import Any

from kafka.cluster import ClusterMetadata
from kafka.consumer.fetcher import Fetcher
from kafka.errors import KafkaError, KafkaTimeoutError
from kafka.future import Future
from kafka.net.manager import KafkaConnectionManager
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport
from kafka.record.default_records import DefaultRecordBatch

from worker.kafka.types import MAX_BATCH_BYTES

# How long one broker has to answer before the next is tried beside it.
_HEAD_START_MS = 250
# Longer than a broker holds an idle worker's fetch.
_SILENT_SECONDS = 2
# A poll's size is checked after every so many records.
_RECORDS_PER_CHECK = 32

_take_records = Fetcher._append
_read_strictly = DefaultRecordBatch._read_msg
_bootstrap_from_one = KafkaConnectionManager._do_bootstrap
_all_bootstrap_brokers = ClusterMetadata.bootstrap_brokers
_least_loaded_broker = KafkaConnectionManager.least_loaded_node


class _LenientBuffer(bytearray):
    """Bytes whose slices decode with replacement characters instead of raising."""

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        return _LenientBuffer(part) if isinstance(index, slice) else part

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def _read_leniently(batch: Any) -> Any:
    """Read a record even if one of its header keys is not UTF-8.

    Unpatched, every poll() raises at such a record, so its partition never moves on.
    """
    try:
        return _read_strictly(batch)
    except UnicodeDecodeError:
        batch._buffer = _LenientBuffer(batch._buffer)
        return _read_strictly(batch)


def _take_records_within_bytes(
    fetcher: Any, taken: dict[Any, list[Any]], fetched: Any, wanted: int, update_offsets: bool
) -> int:
    """End a poll once its records have MAX_BATCH_BYTES. The rest stay compressed until the next.

    Unpatched, a poll is limited only in records, and a few fetched megabytes can hold gigabytes.
    The fetcher calls this until the results add up to the records that it wants.
    """
    if not taken:
        fetcher.bytes_taken = 0
    count: int = _take_records(
        fetcher, taken, fetched, min(wanted, _RECORDS_PER_CHECK), update_offsets
    )
    for record in taken[fetched.topic_partition][-count:] if count else ():
        fetcher.bytes_taken += (
            record.serialized_key_size
            + record.serialized_value_size
            + record.serialized_header_size
        )
    return wanted if fetcher.bytes_taken >= MAX_BATCH_BYTES else count


def _keeping_the_last_reply(receive: Any) -> Any:
    """Deliver a reply even if the broker closed the connection right after it.

    That is how a broker refuses a password. Unpatched, a read that finds both the reply and the
    closed connection drops the reply, so a wrong password looks like an outage. Patched, the next
    read reports the closed connection.
    """

    @wraps(receive)
    def patched(transport: Any) -> tuple[bytes, Exception | None]:
        data, error = receive(transport)
        return data, None if data else error

    return patched


async def _bootstrap_past_a_frozen_broker(manager: Any, deadline: float | None) -> bool:
    """Bootstrap from the first address that answers, and connect to the first broker that does.

    A frozen broker accepts connections and never answers. Unpatched, a client that picks it, as its
    bootstrap address or for a request that any broker could serve, waits there until it gives up.
    """
    cluster = manager.cluster
    bootstrap = partial(_bootstrap_from_one, manager, deadline)
    await _race(manager, [bootstrap] * len(_all_bootstrap_brokers(cluster)))

    async def connect(broker: Any) -> None:
        await manager.get_connection(broker.node_id)

    if len(brokers := cluster.brokers()) > 1:
        random.shuffle(brokers)
        # If none answers, the first request says why.
        with suppress(KafkaError):
            await _race(manager, [partial(connect, broker) for broker in brokers])
    return True


async def _race(manager: Any, attempts: Sequence[Callable[[], Awaitable[object]]]) -> None:
    """Start the attempts a moment apart. Returns once one succeeds, and raises if all fail."""
    outcome, failures = Future(), []

    def succeeded(_: object) -> None:
        if not outcome.is_done:
            outcome.success(None)

    def failed(error: BaseException) -> None:
        failures.append(error)
        if len(failures) == len(attempts):
            outcome.failure(error)

    for attempt in attempts:
        manager.call_soon(attempt).add_callback(succeeded).add_errback(failed)
        with suppress(KafkaTimeoutError):
            await manager.wait_for(outcome, _HEAD_START_MS)
            return
    await outcome


def _bootstrap_brokers_not_in_use(cluster: Any) -> list[Any]:
    """So that each of the racing bootstraps picks another address."""
    brokers: list[Any] = _all_bootstrap_brokers(cluster)
    return [b for b in brokers if b.node_id not in cluster._manager._conns] or brokers


def _least_loaded_broker_that_answers(manager: Any) -> Any:
    """Unpatched, a broker that was never tried is preferred to one that has a request open."""
    open_requests = {}
    for broker in manager.cluster.brokers():
        connection = manager._conns.get(broker.node_id)
        if connection and connection.connected and not connection.paused:
            sent = [sent_at for _, _, sent_at, *_ in list(connection.in_flight_requests)]
            if not sent or time.monotonic() - sent[0] < _SILENT_SECONDS:
                open_requests[broker.node_id] = len(sent)
    if open_requests:
        return min(open_requests, key=open_requests.__getitem__)
    return _least_loaded_broker(manager)


KafkaConnectionManager._do_bootstrap = _bootstrap_past_a_frozen_broker
KafkaConnectionManager.least_loaded_node = _least_loaded_broker_that_answers
ClusterMetadata.bootstrap_brokers = _bootstrap_brokers_not_in_use
DefaultRecordBatch._read_msg = _read_leniently
Fetcher._append = _take_records_within_bytes
for _transport in (KafkaTCPTransport, KafkaSSLTransport):
    _transport._sock_recv = _keeping_the_last_reply(_transport._sock_recv)


@contextmanager
def waking_once(producer: Any) -> Iterator[None]:
    """Wake this producer's sending thread once, at the end, so that the records share a request.

    Otherwise the first record for each partition wakes it, and starts a request of its own.
    """
    producer._sender.wakeup = lambda: None
    try:
        yield
    finally:
        del producer._sender.wakeup
        producer._sender.wakeup()
