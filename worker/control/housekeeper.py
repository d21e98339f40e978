"""The housekeeping thread. Every worker watches the servers; one also looks after the campaigns."""

import threading
import time
from collections import defaultdict

from schemas.campaign import Offsets
from schemas.errors import UnavailableError
from schemas.settings import Settings
from worker.control.binding import bind
from worker.control.campaigns import Campaigns
from worker.control.clocks import ClockWatch
from worker.control.forgetting import forget_old
from worker.control.reconcile import reconcile
from worker.control.repairs import Repairs
from worker.control.watermarks import Watermark
from worker.core.model import Watermarks
from worker.kafka import group
from worker.kafka.admin import Admin
from worker.kafka.topics import Layout
from worker.store.binding import Binding
from worker.store.connection import Connection
from worker.store.definitions import Definitions
from worker.store.health import require_safe_redis
from worker.store.migrations import migrate
from worker.store.presence import redis_now
from worker.telemetry import metrics
from worker.telemetry.logs import Trouble

_ROUND_SECONDS = 2.0
_SHORTEST_PAUSE_SECONDS = 0.2
_FIRST_REPAIR_SECONDS = 3
# With many campaigns, they are looked after less often than every round.
_CAMPAIGNS_PER_SECOND = 50


class Housekeeper:
    def __init__(self, settings: Settings, worker_id: str, trouble: Trouble) -> None:
        self.leads = False
        self.servers_answered = False
        self._trouble = trouble
        self._thread = threading.Thread(target=self._run, name="housekeeping", daemon=True)
        self._woken, self._closed = threading.Event(), threading.Event()
        self._looked = threading.Event()
        self._layout: Layout | None = None
        self._binding: Binding = {}
        self._outdated_layout: Layout | None = None
        self._fatal: BaseException | None = None

        self._redis, self._admin = Connection(settings), Admin(settings)
        self._campaigns = Campaigns(self._redis, self._admin)
        self._definitions = Definitions(self._redis)
        self._repairs = Repairs(self._redis, self._admin, worker_id)
        self._clocks = ClockWatch(self._redis, self._admin)
        self._watermarks: dict[str, Watermark] = defaultdict(Watermark)
        self._campaigns_due_at = 0.0

    def watch(self, layout: Layout, binding: Binding) -> None:
        """Gives any repairs a moment first, so that the waiting impressions meet no fence."""
        self._layout, self._binding = layout, binding
        deadline, looked = time.monotonic() + _FIRST_REPAIR_SECONDS, self.wake()
        if self._thread.ident is None:
            self._thread.start()
        while looked.wait(max(deadline - time.monotonic(), 0)) and self._repairs.under_way:
            looked = self.wake()

    def topics_changed(self) -> bool:
        """Also raises, in the caller's thread, whatever has ended this one."""
        if self._fatal:
            raise self._fatal
        return self._outdated_layout is self._layout

    def wake(self) -> threading.Event:
        """Look for a repair to do, leader or not. The event is set once that is over."""
        self._looked = looked = threading.Event()
        self._woken.set()
        return looked

    def close(self) -> None:
        self._closed.set()
        self._woken.set()

    def _run(self) -> None:
        while self._layout and not self._closed.is_set():
            self._woken.clear()
            looked = self._looked
            try:
                self._round(self._layout, woken=not looked.is_set())
                self._trouble.clear(self)
            except UnavailableError as error:
                self._trouble.report(self, error)
                self._admin.close()
            except Exception as error:
                self._fatal = error
                return
            finally:
                looked.set()
            self._closed.wait(_SHORTEST_PAUSE_SECONDS)
            self._woken.wait(_ROUND_SECONDS - _SHORTEST_PAUSE_SECONDS)

    def _round(self, layout: Layout, woken: bool) -> None:
        require_safe_redis(self._redis)
        bind(self._redis, self._binding)
        names = self._admin.settings.topics
        if tuple(map(self._admin.topics(names).get, names)) != layout:
            self._outdated_layout = layout
            return
        checkpoint, read_to = self._measure_progress(layout)
        self.servers_answered = True
        if woken or (self.leads and time.monotonic() >= self._campaigns_due_at):
            self._look_after_campaigns(layout, checkpoint, read_to)
        if self.leads:
            self._clocks.look(layout.impressions, layout.feedback)
        else:
            metrics.FENCED.set(0)

    def _measure_progress(self, layout: Layout) -> tuple[Offsets, Watermarks]:
        """Where a catch-up could start from, and how far the inputs are read."""
        now, inputs = redis_now(self._redis), (layout.impressions, layout.feedback)
        ends, committed = (
            self._admin.ends(*inputs, layout.decisions),
            self._admin.committed(*inputs),
        )
        for role, records in group.lag(layout, ends, committed).items():
            metrics.LAG.labels(role).set(records)
        read_to = [self._watermarks[t.id].advance(now, ends[t.id], committed[t.id]) for t in inputs]
        decisions, feedback = layout.decisions.id, layout.feedback.id
        return {decisions: ends[decisions], feedback: committed[feedback]}, Watermarks(*read_to)

    def _look_after_campaigns(
        self, layout: Layout, checkpoint: Offsets, read_to: Watermarks
    ) -> None:
        # A backup from before the upgrade may have been restored.
        migrate(self._redis)
        in_step, behind = reconcile(self._definitions, self._campaigns, layout.campaigns)
        self._campaigns_due_at = time.monotonic() + len(in_step) / _CAMPAIGNS_PER_SECOND
        behind += forget_old(self._redis, in_step, checkpoint, read_to, self._closed)
        self._repairs.run([campaign.name for campaign in in_step], behind)
