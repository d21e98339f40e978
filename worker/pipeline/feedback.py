"""Counting a batch's feedback."""

from collections import defaultdict
from collections.abc import Sequence

from schemas.reading.fields import BadRecordError
from schemas.reading.parser import ParsedFeedback, Parser
from worker.core import rules
from worker.core.changes import Changes
from worker.core.model import Feedback
from worker.core.outcomes import HINTS
from worker.kafka.admin import Topic
from worker.kafka.types import Record
from worker.pipeline.outbox import Outbox
from worker.pipeline.roster import Entry, Roster
from worker.pipeline.step import Step
from worker.store.connection import Connection
from worker.store.counting import Transaction

Row = tuple[Record, ParsedFeedback]

_BACKLOG_BYTES = 8_000_000


class FeedbackTransaction(Transaction):
    """Some of one campaign's feedback."""

    script = "feedback"

    def __init__(self, entry: Entry, topic_id: str, group: list[Row]) -> None:
        self.too_early: list[Row] = []
        """From before the campaign was created, and so never counted."""
        self.refused: list[tuple[Record, str]] = []
        """Each with the campaign's objection."""
        self._own: list[Feedback] = []
        every: list[Feedback] = []
        for record, event in group:
            is_early = entry.campaign.began_after(topic_id, record.partition, record.offset)
            if is_early:
                self.too_early.append((record, event))
            elif objection := event.objection(entry.campaign):
                self.refused.append((record, objection))
                event = event.refused()
            every.append(Feedback.of(event, record.partition, record.offset, record.appended))
            if not is_early:
                self._own.append(every[-1])
        super().__init__(entry.handle, topic_id, every)

    def rule(self, memory: rules.Memory, now: int) -> rules.Update:
        return rules.take_feedback(memory, self._own, now, self.handle.campaign.arms)


class FeedbackCounter(Step[Row, FeedbackTransaction]):
    _waits_out_a_hold = True

    def __init__(self, redis: Connection, roster: Roster, parser: Parser, topic: Topic) -> None:
        super().__init__(redis, roster, _BACKLOG_BYTES)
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
                groups[event.campaign].append((record, event))
        return groups

    def _transaction(self, entry: Entry, group: list[Row]) -> FeedbackTransaction:
        return FeedbackTransaction(entry, self._topic.id, group)

    def _report(self, applied: FeedbackTransaction, outbox: Outbox) -> None:
        outbox.feedback.update(_for_metrics(applied.update.changes))
        self._reject_uncounted(applied, outbox)

    def _pass_over(self, entry: Entry, group: list[Row], outbox: Outbox) -> None:
        """The repair will read them from the topic."""
        self._reject_uncounted(self._transaction(entry, group), outbox)

    def _reject_uncounted(self, transaction: FeedbackTransaction, outbox: Outbox) -> None:
        campaign = transaction.handle.campaign
        for record, objection in transaction.refused:
            outbox.reject(record, "invalid_field", objection, skipped=True)
        if transaction.too_early:
            wanted = _not_skipped(transaction.too_early, bool(campaign.conversion_ms), outbox)
            super()._turn_away(campaign.name, wanted, outbox, "did not exist yet")

    def _turn_away(self, name: str, group: list[Row], outbox: Outbox, why: str) -> None:
        # A conversion may be meant for another campaign, unless none has a use for it.
        has_conversions = any(event.is_conversion for _, event in group)
        wants_conversions = has_conversions and self._roster.any_counts_conversions()
        wanted = _not_skipped(group, wants_conversions, outbox)
        if name:
            super()._turn_away(name, wanted, outbox, why)
        else:
            # Only a bad conversion gets this far without naming a campaign.
            for record, event in wanted:
                outbox.reject(record, "invalid_field", event.fault)


def _not_skipped(group: list[Row], wants_conversions: bool, outbox: Outbox) -> list[Row]:
    """Of records that no campaign will count. A view is skipped, whichever campaign it names."""
    wanted = [
        (record, event)
        for record, event in group
        if (wants_conversions if event.is_conversion else event.kind != "skipped" or event.doubt)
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
