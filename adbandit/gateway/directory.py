"""Which topics and campaigns there are, kept up to date by a thread that asks Kafka."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import closing
from queue import SimpleQueue

from adbandit.gateway.threads import Threads, drain
from schemas.campaign import Campaign
from schemas.errors import UnavailableError
from schemas.settings import Settings
from worker.kafka.admin import Admin
from worker.kafka.campaigns_topic import CampaignsTopic
from worker.kafka.topics import Layout, find_layout

_REFRESH_SECONDS = 1
# However many requests name unknown campaigns, Kafka is asked no more often than this.
_SHORTEST_PAUSE_SECONDS = 0.02


class Directory:
    def __init__(self, settings: Settings, threads: Threads) -> None:
        self._layout: Layout | None = None
        self.campaigns: dict[str, Campaign] = {}
        self._settings, self._threads = settings, threads
        self._found = threading.Event()
        self._waiting: SimpleQueue[Future[None]] = SimpleQueue()

    @property
    def layout(self) -> Layout:
        """For other threads, which wait here until the topics have first been found."""
        self._found.wait()
        assert self._layout
        return self._layout

    async def refresh(self) -> None:
        """Returns after a look at Kafka that began after this call, whether or not it worked."""
        done: Future[None] = Future()
        # A caller that gives up would otherwise cancel it under the thread's hands.
        done.set_running_or_notify_cancel()
        self._waiting.put(done)
        await asyncio.wrap_future(done)

    def run(self) -> None:
        waiting = drain(self._waiting)
        with closing(Admin(self._settings)) as admin:
            topic = CampaignsTopic(admin)
            while True:
                self._look(admin, topic)
                for done in waiting:
                    done.set_result(None)
                if self._threads.stop.wait(_SHORTEST_PAUSE_SECONDS):
                    return
                waiting = drain(self._waiting, _REFRESH_SECONDS)

    def _look(self, admin: Admin, topic: CampaignsTopic) -> None:
        try:
            layout = find_layout(admin, create=True)
            definitions = topic.newest(layout.campaigns).values()
        except UnavailableError as error:
            self._threads.trouble.report(self, error)
            admin.close()
        else:
            self._layout = layout
            self.campaigns = {c.name: c for c in definitions if not c.deleted}
            self._found.set()
            self._threads.trouble.clear(self)
