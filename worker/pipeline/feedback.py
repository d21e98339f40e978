"""Counting a batch's feedback."""

from collections import defaultdict
from collections.abc import Sequence

from schemas.parsing import BadRecordError, Parser
from worker.core import rules
from worker.core.model import Feedback
from worker.core.outcomes import HINTS
from worker.core.tally import Changes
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
        """Conversions with a bad field. They count as skipped even if they become dead letters,
        since a repair may read one before any worker has written its letter."""
        self._own: list[Feedback] = []
        for record, feedback in group:
            if entry.campaign.began_after(topic_id, record.partition, record.offset):
                self.too_early.append((record, feedback))
                continue
            self._own.append(feedback)
            if feedback.fault:
                self.faulty.append((record, feedback))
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
        outbox.feedback.update(_for_metrics(applied.update.changes))
        self._reject_uncounted(applied, outbox)

    def _pass_over(self, entry: Entry, group: list[Row], held: bool, outbox: Outbox) -> None:
        if held:
            outbox.held += (record for record, _ in group)
        else:
            # The repair will read the rest from the topic.
            self._reject_uncounted(self._transaction(entry, group), outbox)

    def _reject_uncounted(self, transaction: FeedbackTransaction, outbox: Outbox) -> None:
        campaign = transaction.handle.campaign
        if campaign.conversion_ms:
            for record, feedback in transaction.faulty:
                outbox.reject(record, "invalid_field", feedback.fault, skipped=True)
        if transaction.too_early:
            wanted = _not_skipped(transaction.too_early, bool(campaign.conversion_ms), outbox)
            super()._turn_away(campaign.name, wanted, outbox, "did not exist yet")

    def _turn_away(self, name: str, group: list[Row], outbox: Outbox, why: str) -> None:
        # A conversion may be meant for another campaign, unless none has a use for it.
        has_conversions = any(_is_conversion(feedback) for _, feedback in group)
        wants_conversions = has_conversions and self._roster.any_counts_conversions()
        wanted = _not_skipped(group, wants_conversions, outbox)
        if name:
            super()._turn_away(name, wanted, outbox, why)
        else:
            # Only a bad conversion gets this far without naming a campaign.
            for record, feedback in wanted:
                outbox.reject(record, "invalid_field", feedback.fault)


def _is_conversion(feedback: Feedback) -> bool:
    return feedback.kind == "conversion" or bool(feedback.fault)


def _not_skipped(group: list[Row], wants_conversions: bool, outbox: Outbox) -> list[Row]:
    """Of records that no campaign will count. A view is skipped, whichever campaign it names."""
    wanted = [
        (record, feedback)
        for record, feedback in group
        if (wants_conversions if _is_conversion(feedback) else feedback.kind != "skipped")
    ]
    outbox.feedback["skipped"] += len(group) - len(wanted)
    return wanted


def _for_metrics(changes: Changes) -> dict[str, int]:
    """A click can take back the outcome of a conversion that was read before it.

    A Prometheus counter cannot go down, so that is left out, and must not cancel other records.
    """
    amounts = {label: n for (name, label), n in changes.counts.items() if name == "outcome"}
    if (conversions := amounts.get("conversion_skipped", 0)) < 0:
        amounts["skipped"] -= conversions
    return {outcome: n for outcome, n in amounts.items() if n > 0 and outcome not in HINTS}
