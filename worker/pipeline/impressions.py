"""Answering a batch's impressions."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import repeat

from schemas.errors import UnavailableError
from schemas.reading.fields import BadRecordError
from schemas.reading.parser import Parser
from worker.core import rules
from worker.core.model import Impression
from worker.kafka.admin import Admin
from worker.kafka.topics import Layout, find_layout
from worker.kafka.types import Record
from worker.pipeline.outbox import Outbox
from worker.pipeline.plans import Plans
from worker.pipeline.replies import reply, reply_without_storing
from worker.pipeline.roster import Entry, Roster
from worker.pipeline.step import Step
from worker.store.connection import Connection
from worker.store.counting import Transaction
from worker.store.presence import redis_now

Row = tuple[Record, Impression]

# A campaign whose draws for one transaction take longer lets the others have a turn.
_TURN_SECONDS = 0.025
_BACKLOG_BYTES = 32_000_000


class ImpressionTransaction(Transaction):
    """The first of a group of one campaign's impressions, with an ad proposed for each."""

    script = "decide"

    def __init__(self, entry: Entry, topic_id: str, group: Sequence[Row]) -> None:
        self.entry = entry
        impressions = _impressions(group)
        self._proposals = entry.sampler.propose_within(_TURN_SECONDS, impressions)
        self.impressions = impressions[: len(self._proposals)]
        super().__init__(entry.handle, topic_id, self.impressions)

    def rule(self, memory: rules.Memory, now: int) -> rules.Update:
        campaign, waiting = self.entry.campaign, self.entry.waiting.counts
        return rules.decide(
            campaign, memory, self.impressions, self._proposals, waiting, repeat(now)
        )


class Answerer(Step[Row, ImpressionTransaction]):
    def __init__(
        self,
        redis: Connection,
        roster: Roster,
        parser: Parser,
        admin: Admin,
        layout: Layout,
        plans: Plans,
    ) -> None:
        super().__init__(redis, roster, _BACKLOG_BYTES)
        self._parser = parser
        self._admin = admin
        self._layout = layout
        self._plans = plans

    def _parse(self, records: Sequence[Record], outbox: Outbox) -> dict[str, list[Row]]:
        groups: dict[str, list[Row]] = defaultdict(list)
        parse, reply_partitions = self._parser.impression, self._layout.decisions.partitions
        layout_checked = False
        for record in records:
            try:
                event = parse(record.value)
            except BadRecordError as bad:
                outbox.reject(record, bad.reason, bad.detail)
                continue
            impression = Impression.of(event, record.partition, record.offset, record.appended)
            if (impression.reply_partition or 0) < reply_partitions:
                groups[event["campaign"]].append((record, impression))
                continue
            # The partition may have been added a moment ago.
            if not layout_checked and find_layout(self._admin, create=True) != self._layout:
                raise UnavailableError("the topics have changed")
            layout_checked, last = True, reply_partitions - 1
            detail = f"reply_partition: the decisions topic has partitions 0 to {last}"
            outbox.reject(record, "invalid_field", detail)
        return groups

    def _prepare(self, entries: Sequence[Entry]) -> None:
        self._plans.give(entries)

    def _transaction(self, entry: Entry, group: Sequence[Row]) -> ImpressionTransaction:
        return ImpressionTransaction(entry, self._layout.impressions.id, group)

    def _report(self, applied: ImpressionTransaction, outbox: Outbox) -> None:
        entry, update, now = applied.entry, applied.update, applied.handle.last_write
        answered = applied.impressions, update.answers, update.values
        reply(entry, *answered, "already_answered", now, outbox, update.decisions)
        if update.uncounted:
            entry.waiting.note(update.uncounted)
        outbox.stale += update.changes.counts.get(("outcome", "stale"), 0)

    def _pass_over(self, entry: Entry, group: list[Row], outbox: Outbox) -> None:
        reply_without_storing(self._redis, entry, _impressions(group), "in_repair", outbox)

    def answer_stale(self, records: Sequence[Record], outbox: Outbox) -> list[Record]:
        """For a full Redis: answer what has gone stale, storing nothing, and return the rest.

        Decisions are forgotten only as impressions are read. If none were, a Redis full of young
        decisions would stay full for ever.
        """
        now, unsent = redis_now(self._redis), Outbox(outbox.max_letter_bytes)
        groups = self._parse(records, unsent)
        # Nothing is written here, so nothing would notice that a definition has changed.
        for name in groups:
            self._roster.forget(name)
        held_from: dict[int, int] = {}
        for name, entry in self._existing(groups, unsent).items():
            for record, impression in groups[name]:
                if now - impression.first_appended <= entry.campaign.max_age:
                    first = held_from.get(record.partition, record.offset)
                    held_from[record.partition] = min(first, record.offset)

        def is_held(record: Record) -> bool:
            return record.offset >= held_from.get(record.partition, record.offset + 1)

        groups = self._parse([record for record in records if not is_held(record)], outbox)
        for name, entry in self._existing(groups, outbox).items():
            stale = _impressions(groups[name])
            reply_without_storing(self._redis, entry, stale, "redis_full", outbox)
        return [record for record in records if is_held(record)]


def _impressions(group: Sequence[Row]) -> list[Impression]:
    return [impression for _, impression in group]
