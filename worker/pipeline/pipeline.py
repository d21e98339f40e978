"""One membership of the consumer group: poll, apply, publish, and last of all commit."""

import logging
import math
import time
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from schemas.errors import UnavailableError
from schemas.registry.parser import TopicParser
from worker.kafka import open_consumer, open_publisher
from worker.kafka.admin import Admin
from worker.kafka.group import expired_unread, set_first_offsets
from worker.kafka.topics import Layout, find_layout
from worker.kafka.types import Outgoing, Partition, Record, in_batches
from worker.pipeline.feedback import FeedbackCounter
from worker.pipeline.impressions import Answerer
from worker.pipeline.outbox import Outbox
from worker.pipeline.plans import Plans
from worker.pipeline.roster import Roster
from worker.pipeline.schema_gate import SchemaGate
from worker.pipeline.step import Step
from worker.store.connection import Connection, RedisFullError
from worker.telemetry import metrics

log = logging.getLogger(__name__)

_LARGEST_LETTER_BYTES = 1_000_000
# Once this much is sent, the worker waits for Kafka to take it, even if no commit is due.
_MOST_UNCONFIRMED_BYTES = 8_000_000
# While a partition waits for its schema, no poll is longer, so that it goes on soon after.
_GATED_POLL_SECONDS = 0.05


class MustWaitError(UnavailableError):
    """Records could not be applied, and will be polled again. The Kafka clients are fine."""

    def __init__(self, cause: UnavailableError) -> None:
        super().__init__(str(cause))
        self.cause = cause


class Pipeline:
    """After any error but MustWaitError, close it: what it has not committed is read again."""

    def __init__(
        self,
        redis: Connection,
        admin: Admin,
        layout: Layout,
        roster: Roster,
        plans: Plans,
        worker_id: str,
    ) -> None:
        settings, parser = admin.settings, TopicParser(admin.settings)
        self.layout = layout
        self.roster, self.plans = roster, plans
        self.fenced: set[str] = set()
        """The campaigns that have been found fenced."""
        self._admin = admin
        self._feedback = FeedbackCounter(redis, self.roster, parser, layout.feedback)
        self._answerer = Answerer(redis, self.roster, parser, admin, layout, plans)
        topic_limit = admin.configs(layout.dead_letters.name).get("max.message.bytes")
        self._letter_bytes = min(int(topic_limit or _LARGEST_LETTER_BYTES), _LARGEST_LETTER_BYTES)
        self._backlogs = {
            layout.feedback.name: self._feedback.backlog,
            layout.impressions.name: self._answerer.backlog,
        }
        self._gate = SchemaGate(parser.schemas) if parser.schemas else None
        self._paused_topics: Collection[str] = ()
        self._full_topics: set[str] = set()
        self._unconfirmed_bytes = 0

        entries = roster.find_all().values()
        set_first_offsets(admin, layout, [entry.campaign.starts or {} for entry in entries])
        with ExitStack() as opened:
            self._publisher = opened.enter_context(closing(open_publisher(settings)))
            self.consumer = opened.enter_context(closing(open_consumer(settings, worker_id)))
            self.close = opened.pop_all().close

    def work(self, poll_seconds: float) -> None:
        """Work one batch, if there is one."""
        turn_in = min(map(self._seconds_to_turn, self._backlogs))
        records = self._poll(min(poll_seconds, turn_in))
        if self.consumer.skipped:
            # Offsets also vanish when a topic is made again, which calls for a new pipeline.
            if find_layout(self._admin, create=True) != self.layout:
                raise UnavailableError("the topics have changed")
            self._report_expired()
        if not records and turn_in > poll_seconds:
            return
        batches = in_batches(records)
        while batches:
            self._work_on(batches.pop(0), later=batches)
            # A rebalance resumes all partitions, so this is repeated for as long as it is needed.
            if self._full_topics or any(each.is_full for each in self._backlogs.values()):
                self.pause(self._paused_topics)

    def _seconds_to_turn(self, topic: str) -> float:
        is_paused = topic in self._paused_topics
        return math.inf if is_paused else self._backlogs[topic].seconds_to_next_turn()

    def _work_on(self, records: list[Record], later: list[list[Record]]) -> None:
        """`later` has the other batches that were polled with this one."""
        began = time.monotonic()
        feedback = [record for record in records if record.topic == self.layout.feedback.name]
        impressions = [record for record in records if record.topic != self.layout.feedback.name]
        # Feedback goes first, so that a policy that is fitted for each batch already has it.
        if feedback or not self._seconds_to_turn(self.layout.feedback.name):
            self._apply(self._feedback, feedback, records, later)
        if impressions or not self._seconds_to_turn(self.layout.impressions.name):
            self._apply(self._answerer, impressions, impressions, later)
        metrics.BATCH_SECONDS.observe(time.monotonic() - began)

    def commit(self) -> None:
        """Redis has all but the backlogs. Once Kafka has all that was sent, offsets may move."""
        self._flush()
        not_past: dict[Partition, int] = {}
        for backlog in self._backlogs.values():
            if backlog.campaigns:
                backlog.drop_all_but(self.consumer.assignment())
                not_past |= backlog.first_offsets()
        self.consumer.commit(not_past)
        # What was dropped may have made room.
        if self._full_topics:
            self.pause(self._paused_topics)

    def topics_paused_by(self, wait: MustWaitError) -> list[str]:
        impressions, feedback = self.layout.impressions.name, self.layout.feedback.name
        return [impressions] if isinstance(wait.cause, RedisFullError) else [impressions, feedback]

    def pause(self, topics: Collection[str]) -> None:
        """Topics whose backlog is full wait too, as do partitions that wait for a schema."""
        self._paused_topics = topics
        self._full_topics = {topic for topic, each in self._backlogs.items() if each.is_full}
        self.consumer.pause({*topics, *self._full_topics}, self._gate.waiting if self._gate else ())

    @property
    def registry_trouble(self) -> UnavailableError | None:
        """Why some partitions wait, while the others go on."""
        return self._gate.trouble if self._gate else None

    def _poll(self, seconds: float) -> list[Record]:
        """Only records whose schema is known, or is known to be missing."""
        if not (gate := self._gate):
            return self.consumer.poll(seconds)
        if gate.release():
            self.pause(self._paused_topics)
        ready, later = gate.sort(
            self.consumer.poll(_GATED_POLL_SECONDS if gate.waiting else seconds)
        )
        if later:
            self.consumer.rewind(later)
            self.pause(self._paused_topics)
        return ready

    def _apply(
        self,
        step: Step[Any, Any],
        records: list[Record],
        unapplied: list[Record],
        later: list[list[Record]],
    ) -> None:
        """After an error, `unapplied` and `later` are polled again."""
        outbox = self._new_outbox()
        try:
            step.apply(records, outbox)
            if outbox.dead_letters:
                self.roster.require_redis_whole()
        except UnavailableError as cause:
            # What was stored is counted, so it goes out now and not after the wait.
            self._publish(replace(outbox, dead_letters=[], rejected=Counter(), ignored=0))
            if isinstance(cause, RedisFullError) and step is self._answerer:
                # Redis empties only as offsets are committed, and a backlog holds them back.
                if step.backlog.campaigns:
                    raise
                outbox = self._new_outbox()
                unapplied = self._answerer.answer_stale(records, outbox)
                self._publish(outbox)
            self.consumer.rewind(sorted(chain(unapplied, *later)))
            raise MustWaitError(cause) from None
        self._publish(outbox)
        self.fenced |= outbox.fenced

    def _new_outbox(self) -> Outbox:
        return Outbox(
            self._letter_bytes,
            self._admin.settings.unknown_campaigns == "ignore",
            partial(self._send, self.layout.decisions.name),
        )

    def _send(self, topic: str, records: Sequence[Outgoing]) -> None:
        self._publisher.send(topic, records)
        self._unconfirmed_bytes += sum([len(value or b"") for _, value, _ in records])
        if self._unconfirmed_bytes > _MOST_UNCONFIRMED_BYTES:
            self._flush()

    def _flush(self) -> None:
        self._publisher.flush()
        self._unconfirmed_bytes = 0

    def _publish(self, outbox: Outbox) -> None:
        if outbox.latencies_ms:
            outbox.send_decisions()
            metrics.DECISION_SECONDS.observe_ms(outbox.latencies_ms)
            in_time = len(outbox.latencies_ms) - outbox.stale - outbox.in_repair
            metrics.IMPRESSIONS.labels("in_time").inc(in_time)
        if outbox.in_repair:
            metrics.IMPRESSIONS.labels("in_repair").inc(outbox.in_repair)
        if outbox.stale:
            metrics.IMPRESSIONS.labels("stale").inc(outbox.stale)
        if outbox.dead_letters:
            self._send(self.layout.dead_letters.name, outbox.dead_letters)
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
