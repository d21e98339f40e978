"""Answering a batch's impressions."""

from collections import defaultdict
from collections.abc import Container, Sequence
from itertools import repeat

from schemas.errors import UnavailableError
from schemas.reading.fields import BadRecordError
from schemas.reading.parser import Parser
from worker.core import rules
from worker.core.context import Values
from worker.core.model import Decision, Impression
from worker.core.records import RecordWriter, refusal_of
from worker.kafka.admin import Admin
from worker.kafka.topics import Layout, find_layout
from worker.kafka.types import Record
from worker.pipeline.outbox import Outbox
from worker.pipeline.plans import Plans
from worker.pipeline.roster import Entry, Roster
from worker.pipeline.step import Step
from worker.store.connection import Connection
from worker.store.counting import Transaction
from worker.store.decisions import recall
from worker.store.draft import end_hold
from worker.store.presence import redis_now
from worker.store.scripts import in_calls
from worker.store.states import read_states

Row = tuple[Record, Impression]

# A campaign whose draws for one transaction take longer lets the others have a turn.
_TURN_SECONDS = 0.025
_BACKLOG_BYTES = 32_000_000


class ImpressionTransaction(Transaction):
    """The first of a group of one campaign's impressions, with an ad proposed for each."""

    script = "decide"

    def __init__(self, entry: Entry, topic_id: str, group: Sequence[Row]) -> None:
        self.entry = entry
        impressions = [impression for _, impression in group]
        self._proposals = entry.sampler.propose_within(_TURN_SECONDS, impressions)
        self.impressions = impressions[: len(self._proposals)]
        super().__init__(entry.handle, topic_id, self.impressions)

    def rule(self, memory: rules.Memory, now: int) -> rules.Update:
        campaign, waiting = self.entry.campaign, self.entry.waiting.counts
        return rules.decide(
            campaign, memory, self.impressions, self._proposals, waiting, repeat(now)
        )


def _reply(
    entry: Entry,
    impressions: Sequence[Impression],
    answers: Sequence[Decision | None],
    values: Values,
    reason_if_none: str,
    now: int,
    outbox: Outbox,
    new: Container[bytes] = (),
) -> None:
    """`new` has the digests of the decisions that were made just now."""
    writer = RecordWriter(entry.campaign, values)
    for impression, decision in zip(impressions, answers, strict=True):
        if decision:
            eligible = entry.eligible.fields(impression, decision, impression.digest in new)
            record = writer.write(impression.id, decision, eligible)
        else:
            record = refusal_of(entry.campaign, impression, reason_if_none, now)
            if reason_if_none == "in_repair":
                outbox.in_repair += 1
            else:
                outbox.stale += 1
        outbox.answer(impression, record, now)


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
        _reply(entry, *answered, "already_answered", now, outbox, update.decisions)
        if update.uncounted:
            entry.waiting.note(update.uncounted)
        outbox.stale += update.changes.counts.get(("outcome", "stale"), 0)

    def _pass_over(self, entry: Entry, group: list[Row], outbox: Outbox) -> None:
        """Answer with no ad, unless this very record was decided and is now being read again.

        Its decision may never have been published, and it is counted, so it has to go out.
        """
        name = entry.campaign.name

        def own_decisions(impressions: list[Impression]) -> list[Decision | None]:
            known = recall(self._redis, name, [each.digest for each in impressions])
            return [
                d if d and (d.partition, d.offset) == (each.partition, each.offset) else None
                for d, each in zip(known, impressions, strict=True)
            ]

        for impressions in _in_parts(group):
            answers, values = own_decisions(impressions), Values()
            if any(answers):
                # A recount that has not seen them on the topic must not take effect.
                end_hold(self._redis, name)
                answers, values = own_decisions(impressions), self._values(entry)
            now = redis_now(self._redis, name)
            _reply(entry, impressions, answers, values, "in_repair", now, outbox)

    def _values(self, entry: Entry) -> Values:
        return read_states(self._redis, [entry.campaign], ["counts"])[0].tally.values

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
            for impressions in _in_parts(groups[name]):
                digests = [impression.digest for impression in impressions]
                known = recall(self._redis, name, digests)
                if any(known):
                    # As in `_pass_over`, since the campaign may be fenced too.
                    end_hold(self._redis, name)
                    known = recall(self._redis, name, digests)
                _reply(entry, impressions, known, self._values(entry), "redis_full", now, outbox)
        return [record for record in records if is_held(record)]


def _in_parts(group: Sequence[Row]) -> list[list[Impression]]:
    return [[impression for _, impression in part] for part in in_calls(group)]
