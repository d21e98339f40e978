"""One membership of the consumer group: poll, apply, publish, and last of all commit."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

from schemas.errors import UnavailableError
from schemas.parsing import Parser
from worker import metrics
from worker.batch.feedback import FeedbackCounter
from worker.batch.impressions import Answerer
from worker.batch.outbox import Outbox
from worker.batch.roster import Roster
from worker.chooser import Choosers
from worker.kafka import open_consumer, open_publisher
from worker.kafka.group import expired_unread, set_first_offsets
from worker.kafka.types import Record
from worker.servers import Servers
from worker.store.connection import RedisFullError

log = logging.getLogger(__name__)

_LARGEST_LETTER_BYTES = 1_000_000


class MustWaitError(UnavailableError):
    """Records could not be applied, and will be polled again. The Kafka clients are fine."""

    def __init__(self, cause: UnavailableError) -> None:
        super().__init__(str(cause))
        self.only_impressions = isinstance(cause, RedisFullError)


class Pipeline:
    """After any error but MustWaitError, close it: what it has not committed is read again."""

    def __init__(self, servers: Servers, worker_id: str, choosers: Choosers) -> None:
        settings = servers.settings
        self._servers = servers
        self.layout = layout = servers.layout()
        self.roster = Roster(servers, layout, choosers)
        parser = Parser(settings)
        self._feedback = FeedbackCounter(servers.counting, layout.feedback, parser, self.roster)
        self._answerer = Answerer(servers, layout, parser, self.roster)
        topic_limit = servers.admin.configs(layout.dead_letters.name).get("max.message.bytes")
        self._letter_bytes = min(int(topic_limit or _LARGEST_LETTER_BYTES), _LARGEST_LETTER_BYTES)

        campaigns = servers.definitions.all().values()
        set_first_offsets(servers.admin, layout, [c.starts for c in campaigns if c.starts])
        with ExitStack() as opened:
            self._publisher = opened.enter_context(closing(open_publisher(settings)))
            self.consumer = opened.enter_context(closing(open_consumer(settings, worker_id)))
            self.close = opened.pop_all().close

    def work(self, poll_seconds: float) -> None:
        """Work one batch, if there is one."""
        records = self.consumer.poll(poll_seconds)
        if self.consumer.skipped:
            # Offsets also vanish when a topic is made again, and its records are then no replays.
            if self._servers.layout() != self.layout:
                raise UnavailableError("the topics have changed")
            self._report_expired()
        if not records:
            return
        began = time.monotonic()
        feedback = [record for record in records if record.topic == self.layout.feedback.name]
        impressions = [record for record in records if record.topic != self.layout.feedback.name]
        # Feedback goes first, so that this batch's impressions already gain from it.
        self._apply(self._feedback.count, feedback, unread=records)
        self._apply(self._answerer.answer, impressions, unread=impressions)
        metrics.BATCH_SECONDS.observe(time.monotonic() - began)

    def commit(self) -> None:
        """Redis has all that was polled. Once Kafka has all that was sent, offsets may move."""
        self._publisher.flush()
        self.consumer.commit()

    def topics_held_by(self, wait: MustWaitError) -> list[str]:
        impressions, feedback = self.layout.impressions.name, self.layout.feedback.name
        return [impressions] if wait.only_impressions else [impressions, feedback]

    def _apply(
        self,
        step: Callable[[Sequence[Record], Outbox], None],
        records: list[Record],
        unread: list[Record],
    ) -> None:
        if not records:
            return
        outbox = Outbox(self._letter_bytes)
        try:
            step(records, outbox)
            if outbox.dead_letters:
                self.roster.require_redis_whole()
        except UnavailableError as cause:
            if isinstance(cause, RedisFullError):
                unread = self._shed_stale(records)
            self.consumer.rewind(unread)
            raise MustWaitError(cause) from None
        self._publish(outbox)

    def _shed_stale(self, impressions: list[Record]) -> list[Record]:
        outbox = Outbox(self._letter_bytes)
        rest = self._answerer.answer_stale(impressions, outbox)
        self._publish(outbox)
        return rest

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
        expired = expired_unread(self._servers.admin, self.layout, self.consumer.skipped)
        for role, amount in expired.items():
            metrics.EXPIRED.labels(role).inc(amount)
            log.error("%d %s records expired from Kafka before they were read", amount, role)
        self.consumer.skipped.clear()
