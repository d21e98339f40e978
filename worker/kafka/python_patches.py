"""Fixes for faults in kafka-python that no option avoids.

Importing this module applies two patches to the whole process. Each has a test in
tests/loop/test_kafka_patches.py that fails once kafka-python no longer needs it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport
from kafka.record.default_records import DefaultRecordBatch

_read_strictly = DefaultRecordBatch._read_msg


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


DefaultRecordBatch._read_msg = _read_leniently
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
