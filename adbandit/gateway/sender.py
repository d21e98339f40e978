"""Sending records to Kafka in order, each again and again until Kafka has it."""

import asyncio
import logging
import random
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Literal, NamedTuple

from adbandit.gateway.directory import Directory
from adbandit.gateway.threads import Threads, drain
from schemas.errors import UnavailableError, UserError
from schemas.settings import Settings
from worker.kafka import open_publisher
from worker.kafka.types import Publisher

log = logging.getLogger("worker.gateway")

MAX_UNSENT_BYTES = 32 * 1024 * 1024
_STALLED_SECONDS = 2
_PAUSE_SECONDS = 0.1

Input = Literal["impressions", "feedback"]
Receipt = Callable[[UserError | None], None]
"""Called on the event loop once Kafka has the records, or with the reason why it never will."""


class _Parcel(NamedTuple):
    to: Input
    records: Sequence[bytes]
    receipt: Receipt | None


class Sender:
    """One batch is under way at a time, and what comes meanwhile makes up the next.

    So a `not_shown` never reaches Kafka long before its impression, whatever fails in between.
    """

    def __init__(self, settings: Settings, threads: Threads, directory: Directory) -> None:
        self._settings, self._threads, self._directory = settings, threads, directory
        self._loop = asyncio.get_running_loop()
        self._queue: SimpleQueue[_Parcel] = SimpleQueue()
        self._publisher: Publisher | None = None
        self._sending_since: float | None = None
        self.unsent = self.unsent_bytes = 0
        self.has_connected = False

    def why_stalled(self) -> str | None:
        """A frozen broker gives no error for a long time, so only the wait shows it."""
        since = self._sending_since
        if since and (waited := time.monotonic() - since) > _STALLED_SECONDS:
            return f"Kafka has acknowledged nothing for {waited:.0f} s"
        return None

    def send(self, to: Input, records: Sequence[bytes], receipt: Receipt | None = None) -> None:
        self.unsent += len(records)
        self.unsent_bytes += sum(map(len, records))
        self._queue.put(_Parcel(to, records, receipt))

    def run(self) -> None:
        # An empty batch opens the client, so that the first request does not wait for that.
        self._deliver([_Parcel("impressions", [], None), _Parcel("feedback", [], None)])
        self.has_connected = True
        while not self._threads.stop.is_set():
            if batch := drain(self._queue, _PAUSE_SECONDS):
                self._sending_since = time.monotonic()
                self._deliver(batch)
                self._sending_since = None
        self._close()

    def _deliver(self, batch: list[_Parcel]) -> None:
        refusal = None
        try:
            self._publish_patiently(batch)
        except UserError as error:
            self._close()
            if len(batch) > 1:
                # The fault may be one record's, and the others must not be lost with it.
                for parcel in batch:
                    self._deliver([parcel])
                return
            refusal = error
            log.error("Records were not sent: %s", error)
        self._loop.call_soon_threadsafe(self._settle, batch, refusal)

    def _publish_patiently(self, batch: list[_Parcel]) -> None:
        while True:
            try:
                self._publish(batch)
            except UnavailableError as error:
                self._threads.trouble.report(self, error)
                self._close()
                time.sleep(_PAUSE_SECONDS)
            else:
                self._threads.trouble.clear(self)
                return

    def _publish(self, batch: list[_Parcel]) -> None:
        layout = self._directory.layout
        by_input: dict[Input, list[bytes]] = defaultdict(list)
        for to, records, _ in batch:
            by_input[to] += records
        self._publisher = publisher = self._publisher or open_publisher(self._settings)
        for to, records in by_input.items():
            # Kafka's work goes by the number of partitions in a batch more than by its records.
            topic = getattr(layout, to)
            partition = random.randrange(topic.partitions)
            publisher.send(topic.name, [(None, record, partition) for record in records])
        publisher.flush()

    def _settle(self, batch: list[_Parcel], refusal: UserError | None) -> None:
        for _, records, receipt in batch:
            self.unsent -= len(records)
            self.unsent_bytes -= sum(map(len, records))
            if receipt:
                receipt(refusal)

    def _close(self) -> None:
        publisher, self._publisher = self._publisher, None
        if publisher:
            publisher.close()
