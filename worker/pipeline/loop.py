"""The worker's loop: run the pipeline, wait out whatever is down, and stop when told."""

import logging
import os
import socket
import threading
import time
import uuid
from contextlib import closing, suppress

import numpy as np

from schemas.errors import UnavailableError
from schemas.settings import Settings
from worker.control.announcer import Announcer
from worker.control.binding import bind, binding_of
from worker.control.campaigns import Campaigns
from worker.control.housekeeper import Housekeeper
from worker.control.strangers import require_right_to_join
from worker.kafka.admin import Admin
from worker.kafka.topics import find_layout
from worker.learner.process import LearnerProcess
from worker.pipeline.garbage import collect_by_the_clock
from worker.pipeline.pipeline import MustWaitError, Pipeline
from worker.pipeline.plans import Plans
from worker.pipeline.roster import RedisEmptyError, Roster
from worker.store.connection import Connection, RedisFullError, ShardDownError
from worker.store.health import require_safe_redis
from worker.store.migrations import migrate
from worker.store.presence import WORKER_PREFIX, Presence, WaitingWorkers, learner_of
from worker.telemetry import metrics
from worker.telemetry.logs import Trouble
from worker.telemetry.probes import serve_probes

log = logging.getLogger(__name__)

_SHORTEST_POLL_SECONDS = 0.05
# A commit waits for Kafka twice, so one per batch would be most of a small batch's time.
_COMMIT_SECONDS = 0.5
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.05, 2.0
_TIME_TO_FAIL_SECONDS = 1.5
_LEAVE_AFTER_SECONDS = 3
# By then the other workers have said so, if they miss a shard too.
_LEAVE_A_SHARD_AFTER_SECONDS = 4
_TIDY_SECONDS = 10
# Well within a beat, since the learner works only while this worker's lasts.
_FIRST_PLANS_SECONDS = 3
# Longer than any one wait for a server, so that only a hung loop looks dead.
_STALLED_SECONDS = 90
# Their trouble is reported apart from the worker's own, since the worker goes on meanwhile.
_REGISTRY, _SHARD = "the schema registry", "a shard of Redis"


class Worker:
    def __init__(self, settings: Settings, seed: int | None = None) -> None:
        self.id = f"{WORKER_PREFIX}{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:6]}"
        self.stop = threading.Event()
        self._settings = settings
        self._redis, self._admin = Connection(settings), Admin(settings)
        self._campaigns = Campaigns(self._redis, self._admin)
        self._presence = Presence(self._redis)
        self._rng, self._is_seeded = np.random.default_rng(seed), seed is not None
        self._trouble = Trouble()
        self._housekeeper = Housekeeper(settings, self.id, self._trouble)
        self._wait = _FIRST_WAIT_SECONDS
        self._roster: Roster | None = None
        self._calm_at = self._tidy_at = 0.0
        self._failing_since: float | None = None
        self._shard_down_since: float | None = None
        self._advanced_at = time.monotonic()

    def run(self) -> None:
        """Returns once `stop` is set. Raises UserError for what waiting cannot cure."""
        # The learner comes first, while this is the only thread.
        with closing(LearnerProcess(self._settings, self.id, self._presence)) as learner:
            collect_by_the_clock()
            if port := self._settings.http_port:
                probes = {"/healthz": self._why_dead, "/readyz": self._why_not_ready}
                address = serve_probes(self._settings.http_host, port, probes).server_address
                log.info("Metrics and probes are at http://%s:%s", *address[:2])
            self._run(learner)
        log.info("Stopped")

    def _run(self, learner: LearnerProcess) -> None:
        with (
            closing(self._redis),
            closing(self._admin),
            closing(self._housekeeper),
            closing(Announcer(self._settings, self.id, self._trouble)),
        ):
            while not self.stop.is_set():
                self._advanced_at = time.monotonic()
                try:
                    with closing(self._join()) as pipeline:
                        self._work(pipeline, learner)
                except UnavailableError as error:
                    self._housekeeper.leads = False
                    self._admin.close()
                    self.stop.wait(self._back_off(error))
            learner.close()
            with suppress(UnavailableError):
                self._presence.leave(self.id, learner_of(self.id))

    def _join(self) -> Pipeline:
        """A worker takes partitions only once it has found that it can work."""
        require_safe_redis(self._redis)
        bind(self._redis, binding := binding_of(self._admin))
        migrate(self._redis)
        layout = find_layout(self._admin, create=True)
        if not self._roster or self._roster.topic != layout.campaigns:
            self._roster = Roster(self._redis, self._admin, layout.campaigns, self._rng)
        self._roster.require_redis_whole()
        require_right_to_join(self._redis, self._admin, self._campaigns.on_topic.owner())
        self._campaigns.claim()
        # The learner's first beat is made for it, so that the worker is never seen without one.
        for process in (learner_of(self.id), self.id):
            self._presence.beat(process, would_keep_house=False)
        self._housekeeper.watch(layout, binding)
        plans = Plans(self._redis, self._roster, fits_each_batch=self._is_seeded)
        plans.load_all(_FIRST_PLANS_SECONDS)
        return Pipeline(self._redis, self._admin, layout, self._roster, plans, self.id)

    def _work(self, pipeline: Pipeline, learner: LearnerProcess) -> None:
        """Returns to stop, or to join again because the topics have changed."""
        log.info(
            "Reading %s and %s", pipeline.layout.impressions.name, pipeline.layout.feedback.name
        )
        commit_at, resume_at, fenced = 0.0, None, 0
        self._failing_since = None
        while not self.stop.is_set() and not self._housekeeper.topics_changed():
            self._advanced_at = now = time.monotonic()
            if resume_at is not None and now >= resume_at:
                pipeline.pause(())
                resume_at = None
            try:
                if now >= commit_at:
                    commit_at = now + _COMMIT_SECONDS
                    pipeline.commit()
                    self._report_in(pipeline, learner)
                    self._leave_if_others_reach_a_shard(now)
                next_duty = min(commit_at, resume_at or commit_at)
                pipeline.work(max(next_duty - now, _SHORTEST_POLL_SECONDS))
            except MustWaitError as error:
                self._leave_if_failing(pipeline, error, now)
                # Polling goes on while paused, which keeps this worker's place in the group.
                pipeline.pause(pipeline.topics_paused_by(error))
                resume_at = time.monotonic() + self._back_off(error)
                pipeline.fenced.clear()
            if len(pipeline.fenced) > fenced:
                self._housekeeper.wake()
            fenced = len(pipeline.fenced)
        pipeline.commit()

    def _leave_if_failing(self, pipeline: Pipeline, error: MustWaitError, began: float) -> None:
        """The trouble may be this worker's alone, and then others can answer in its place."""
        # A full Redis is full for all, and drains only while workers read on.
        if isinstance(error.cause, RedisFullError):
            return
        self._failing_since = self._failing_since or began
        has_lasted = time.monotonic() - self._failing_since > _LEAVE_AFTER_SECONDS
        if has_lasted or isinstance(error.cause, RedisEmptyError):
            pipeline.commit()
            log.info("Leaving the group until this worker can work again")
            raise error

    def _leave_if_others_reach_a_shard(self, now: float) -> None:
        """If they miss it too, this worker stays and answers for the other shards."""
        outage, since = self._redis.shard_outage, self._shard_down_since or now
        self._shard_down_since = since if outage else None
        if not outage or now < since + _LEAVE_A_SHARD_AFTER_SECONDS:
            return
        try:
            waiting = {self.id, *WaitingWorkers(self._redis).reasons()}
            is_alone = not waiting.issuperset(self._presence.read().workers)
        except UnavailableError:
            return
        if is_alone:
            log.info("Leaving the group until this worker can work again")
            raise outage

    def _report_in(self, pipeline: Pipeline, learner: LearnerProcess) -> None:
        """Called only when all that this worker has stored is published, which repairs rely on."""
        now = time.monotonic()
        for part, trouble in (
            (_REGISTRY, pipeline.registry_trouble),
            (_SHARD, self._redis.shard_outage),
        ):
            if trouble:
                self._trouble.report(part, trouble)
            else:
                self._trouble.clear(part)
        try:
            self._housekeeper.leads = self._presence.beat(self.id, would_keep_house=True)
            pipeline.roster.require_redis_whole()
            learner.keep_running()
            metrics.PLAN_AGE.set(pipeline.plans.oldest_in_use())
            if now >= self._tidy_at:
                self._tidy_at = now + _TIDY_SECONDS
                pipeline.roster.forget_deleted()
                pipeline.fenced.clear()
        except ShardDownError:
            self._housekeeper.leads = False
        except UnavailableError as cause:
            raise MustWaitError(cause) from None
        if now > self._calm_at:
            self._trouble.clear(self)
            self._wait, self._failing_since = _FIRST_WAIT_SECONDS, None

    def _back_off(self, reason: UnavailableError) -> float:
        self._trouble.report(self, reason)
        self._wait = min(2 * self._wait, _LONGEST_WAIT_SECONDS)
        # If no further error has come by this time, the trouble is over.
        self._calm_at = time.monotonic() + self._wait + _TIME_TO_FAIL_SECONDS
        return self._wait

    def _why_dead(self) -> str | None:
        idle = time.monotonic() - self._advanced_at
        return f"the loop has not advanced for {idle:.0f} s" if idle > _STALLED_SECONDS else None

    def _why_not_ready(self) -> str | None:
        return self._trouble.reason or (None if self._housekeeper.servers_answered else "starting")
