"""One membership of the consumer group: poll, apply, publish, and last of all commit."""

import logging
import time
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from schemas.errors import UnavailableError
from schemas.parsing import Parser
from worker.kafka import open_consumer, open_publisher
from worker.kafka.admin import Admin
from worker.kafka.group import expired_unread, set_first_offsets
from worker.kafka.topics import find_layout
from worker.kafka.types import Record, first_offsets
from worker.pipeline.feedback import FeedbackCounter
from worker.pipeline.fits import Fits
from worker.pipeline.impressions import Answerer
from worker.pipeline.outbox import Outbox
from worker.pipeline.roster import Roster
from worker.pipeline.step import Step
from worker.store.connection import Connection, RedisFullError
from worker.store.definitions import Definitions
from worker.telemetry import metrics

log = logging.getLogger(__name__)

_LARGEST_LETTER_BYTES = 1_000_000


class MustWaitError(UnavailableError):
    """Records could not be applied, and will be polled again. The Kafka clients are fine."""

    def __init__(self, cause: UnavailableError) -> None:
        super().__init__(str(cause))
        self.only_impressions = isinstance(cause, RedisFullError)


class Pipeline:
    """After any error but MustWaitError, close it: what it has not committed is read again."""

    def __init__(
        self, redis: Connection, admin: Admin, worker_id: str, fits: Fits, rng: np.random.Generator
    ) -> None:
        settings, parser = admin.settings, Parser(admin.settings)
        self._admin = admin
        self.layout = layout = find_layout(admin, create=True)
        self.roster = Roster(redis, admin, layout.campaigns, rng)
        self._feedback = FeedbackCounter(redis, self.roster, parser, layout.feedback)
        self._answerer = Answerer(redis, self.roster, parser, admin, layout, fits)
        topic_limit = admin.configs(layout.dead_letters.name).get("max.message.bytes")
        self._letter_bytes = min(int(topic_limit or _LARGEST_LETTER_BYTES), _LARGEST_LETTER_BYTES)
        self._done: set[tuple[str, int, int]] = set()
        """Records that are published, but will be polled again behind one that has to wait."""

        campaigns = Definitions(redis).all().values()
        set_first_offsets(admin, layout, [c.starts for c in campaigns if c.starts])
        with ExitStack() as opened:
            self._publisher = opened.enter_context(closing(open_publisher(settings)))
            self.consumer = opened.enter_context(closing(open_consumer(settings, worker_id)))
            self.close = opened.pop_all().close

    def work(self, poll_seconds: float) -> None:
        """Work one batch, if there is one."""
        records = self.consumer.poll(poll_seconds)
        if self.consumer.skipped:
            # Offsets also vanish when a topic is made again, which calls for a new pipeline.
            if find_layout(self._admin, create=True) != self.layout:
                raise UnavailableError("the topics have changed")
            self._report_expired()
        if not records:
            return
        began = time.monotonic()
        if self._done:
            records = [record for record in records if record[:3] not in self._done]
        feedback = [record for record in records if record.topic == self.layout.feedback.name]
        impressions = [record for record in records if record.topic != self.layout.feedback.name]
        # Feedback goes first, so that this batch's impressions already gain from it.
        waiting = self._apply(self._feedback, feedback, also_unread=impressions)
        waiting += self._apply(self._answerer, impressions, also_unread=waiting)
        metrics.BATCH_SECONDS.observe(time.monotonic() - began)
        if waiting:
            self._hold_back(waiting, records)
        self._done.clear()

    def commit(self) -> None:
        """Redis has all that was polled. Once Kafka has all that was sent, offsets may move."""
        self._publisher.flush()
        self.consumer.commit([self.layout.impressions.name, self.layout.feedback.name])

    def topics_held_by(self, wait: MustWaitError) -> list[str]:
        impressions, feedback = self.layout.impressions.name, self.layout.feedback.name
        return [impressions] if wait.only_impressions else [impressions, feedback]

    def _apply(
        self, step: Step[Any, Any], records: list[Record], also_unread: list[Record]
    ) -> list[Record]:
        """Returns the records of fenced campaigns."""
        if not records:
            return []
        outbox = self._new_outbox()
        try:
            waiting = step.apply(records, outbox)
            if outbox.dead_letters:
                self.roster.require_redis_whole()
        except UnavailableError as cause:
            if isinstance(cause, RedisFullError):
                outbox = self._new_outbox()
                records = self._answerer.answer_stale(records, outbox)
                self._publish(outbox)
            self.consumer.rewind(sorted([*records, *also_unread]))
            raise MustWaitError(cause) from None
        self._publish(outbox)
        return waiting

    def _hold_back(self, waiting: list[Record], batch: list[Record]) -> None:
        waiting.sort()
        self.consumer.rewind(waiting)
        first = first_offsets(waiting)
        self._done |= {r[:3] for r in batch if r.offset > first.get(r[:2], r.offset)}
        self._done -= {record[:3] for record in waiting}
        fenced = UnavailableError("a campaign is fenced until it has caught up with the topics")
        raise MustWaitError(fenced)

    def _new_outbox(self) -> Outbox:
        return Outbox(self._letter_bytes, self._admin.settings.unknown_campaigns == "ignore")

    def _publish(self, outbox: Outbox) -> None:
        if outbox.decisions:
            self._publisher.send(self.layout.decisions.name, outbox.decisions)
            metrics.DECISION_SECONDS.observe_ms(outbox.latencies_ms)
            metrics.IMPRESSIONS.labels("in_time").inc(len(outbox.decisions) - outbox.stale)
        if outbox.stale:
            metrics.IMPRESSIONS.labels("stale").inc(outbox.stale)
        if outbox.dead_letters:
            self._publisher.send(self.layout.dead_letters.name, outbox.dead_letters)
        for reason, amount in outbox.rejected.items():
            metrics.DEAD_LETTERS.labels(reason).inc(amount)
        for outcome, amount in outbox.feedback.items():
            metrics.FEEDBACK.labels(outcome).inc(amount)
        if outbox.ignored:
            metrics.IGNORED.inc(outbox.ignored)

    def _report_expired(self) -> None:
        expired = expired_unread(self._admin, self.layout, self.consumer.skipped)
        for role, amount in expired.items():
            metrics.EXPIRED.labels(role).inc(amount)
            log.error("%d %s records expired from Kafka before they were read", amount, role)
        self.consumer.skipped.clear()
