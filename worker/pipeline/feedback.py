"""Counting a batch's feedback."""

from collections import defaultdict
from collections.abc import Sequence

from schemas.parsing import BadRecordError, Parser
from worker.core import rules
from worker.core.model import Feedback
from worker.core.tally import HINTS
from worker.kafka.admin import Topic
from worker.kafka.types import Record
from worker.pipeline.outbox import Outbox
from worker.pipeline.roster import Entry, Roster
from worker.pipeline.step import Step
from worker.store.connection import Connection
from worker.store.counting import Transaction

Row = tuple[Record, Feedback]


class FeedbackTransaction(Transaction):
    """Some of one campaign's feedback."""

    script = "feedback"

    def __init__(self, entry: Entry, topic_id: str, group: list[Row]) -> None:
        self.too_early: list[Row] = []
        """From before the campaign was created, and so never counted."""
        self.faulty: list[Row] = []
        """Conversions that the campaign would have counted, but for a bad field."""
        self._own: list[Feedback] = []
        for record, feedback in group:
            if entry.campaign.began_after(topic_id, record.partition, record.offset):
                self.too_early.append((record, feedback))
            elif feedback.fault and entry.campaign.conversion_ms:
                self.faulty.append((record, feedback))
            else:
                self._own.append(feedback)
        digests, partitions, offsets, *_ = zip(*(each for _, each in group), strict=True)
        super().__init__(entry.handle, topic_id, digests, partitions, offsets)

    def rule(self, memory: rules.Memory, now: int) -> rules.Update:
        return rules.take_feedback(memory, self._own, now)


class FeedbackCounter(Step[Row, FeedbackTransaction]):
    def __init__(self, redis: Connection, roster: Roster, parser: Parser, topic: Topic) -> None:
        super().__init__(redis, roster)
        self._parser = parser
        self._topic = topic

    def _parse(self, records: Sequence[Record], outbox: Outbox) -> dict[str, list[Row]]:
        groups: dict[str, list[Row]] = defaultdict(list)
        for record in records:
            try:
                event = self._parser.feedback(record.value, record.appended)
            except BadRecordError as bad:
                outbox.reject(record, bad.reason, bad.detail)
            else:
                feedback = Feedback.of(event, record.partition, record.offset, record.appended)
                groups[event.campaign].append((record, feedback))
        return groups

    def _transaction(self, entry: Entry, group: list[Row]) -> FeedbackTransaction:
        return FeedbackTransaction(entry, self._topic.id, group)

    def _report(self, applied: FeedbackTransaction, outbox: Outbox) -> None:
        for (histogram, label), amount in applied.update.changes.counts.items():
            if histogram == "outcome" and label not in HINTS and amount > 0:
                outbox.feedback[label] += amount
        self._turn_away_uncounted(applied, outbox)

    def _pass_over(self, entry: Entry, group: list[Row], held: bool, outbox: Outbox) -> None:
        if held:
            outbox.held += (record for record, _ in group)
        else:
            # The repair will read the rest from the topic.
            self._turn_away_uncounted(self._transaction(entry, group), outbox)

    def _turn_away_uncounted(self, transaction: FeedbackTransaction, outbox: Outbox) -> None:
        for record, feedback in transaction.faulty:
            outbox.reject(record, "invalid_field", feedback.fault)
        if transaction.too_early:
            name = transaction.handle.campaign.name
            self._turn_away(name, transaction.too_early, outbox, "did not exist yet")

    def _turn_away(self, name: str, group: list[Row], outbox: Outbox, why: str) -> None:
        # A view is skipped, whichever campaign it names. So is a conversion, if nobody wants any.
        wants_orders = self._roster.any_counts_conversions()
        wanted = [
            (record, each)
            for record, each in group
            if (wants_orders if each.fault or each.kind == "conversion" else each.kind != "skipped")
        ]
        outbox.feedback["skipped"] += len(group) - len(wanted)
        super()._turn_away(name, wanted, outbox, why)
