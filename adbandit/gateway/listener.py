"""Reading the decisions that were asked for."""

import asyncio
import logging
import random
from collections.abc import Callable, Container
from contextlib import closing

from adbandit.gateway.directory import Directory
from adbandit.gateway.threads import Threads
from schemas.errors import UnavailableError
from schemas.settings import Settings
from worker.kafka import open_tail
from worker.kafka.admin import Admin
from worker.kafka.types import Record

log = logging.getLogger("worker.gateway")

_POLL_SECONDS = 0.5
_PAUSE_SECONDS = 0.1


class Listener:
    """It picks a partition at random, and has its impressions answered there.

    Replicas need not agree on anything. Two that pick the same partition both read all of it, and
    each passes over the decisions that it did not ask for.
    """

    def __init__(
        self,
        settings: Settings,
        threads: Threads,
        directory: Directory,
        wanted: Container[bytes | None],
        take: Callable[[list[Record]], None],
    ) -> None:
        """`take` is called on the event loop, with the records whose keys are `wanted`."""
        self._settings, self._threads, self._directory = settings, threads, directory
        self._wanted, self._take = wanted, take
        self._loop = asyncio.get_running_loop()
        self.partition: int | None = None
        """None while it is not listening."""

    def run(self) -> None:
        while not self._threads.stop.is_set():
            try:
                self._listen()
            except UnavailableError as error:
                self._threads.trouble.report(self, error)
                self._threads.stop.wait(_PAUSE_SECONDS)
            finally:
                self.partition = None

    def _listen(self) -> None:
        """Returns to stop, or because the topic was deleted and created again."""
        topic = self._directory.layout.decisions
        partition = random.randrange(topic.partitions)
        with closing(Admin(self._settings)) as admin:
            end = admin.ends(topic)[topic.id][partition]
        with closing(open_tail(self._settings, topic.name, partition, end)) as tail:
            tail.poll(0)
            self.partition = partition
            self._threads.trouble.clear(self)
            log.info("Reading decisions from partition %d of %s", partition, topic.name)
            while not self._threads.stop.is_set():
                if ours := [r for r in tail.poll(_POLL_SECONDS) if r.key in self._wanted]:
                    self._loop.call_soon_threadsafe(self._take, ours)
                if self._directory.layout.decisions.id != topic.id:
                    return
