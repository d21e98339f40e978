"""Answering a batch's impressions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

from schemas.errors import UnavailableError
from schemas.reading.fields import BadRecordError
from schemas.reading.parser import Parser
from worker.core import rules
from worker.core.context import Values
from worker.core.model import Decision, Impressions, new_impressions
from worker.kafka.admin import Admin
from worker.kafka.topics import Layout, find_layout
from worker.kafka.types import Record
from worker.pipeline.fits import Fits
from worker.pipeline.outbox import Outbox
from worker.pipeline.roster import Entry, Roster
from worker.pipeline.step import Step
from worker.store.connection import Connection
from worker.store.counting import Transaction
from worker.store.decisions import recall
from worker.store.draft import end_hold
from worker.store.presence import redis_now
from worker.store.scripts import in_calls
from worker.store.states import read_states

Row = tuple[Any, ...]
"""A record, followed by its value in each column of `Impressions`."""


class ImpressionTransaction(Transaction):
    """Some of one campaign's impressions, with an ad proposed for each."""

    script = "decide"

    def __init__(self, entry: Entry, topic_id: str, group: Sequence[Row]) -> None:
        columns = zip(*group)  # noqa: B905
        next(columns)
        self.entry = entry
        self._asked = asked = new_impressions(columns)
        _, digests, eligible, segments, contexts, users, slots, partitions, offsets, _, _, _ = asked
        sampler = entry.fitted.sampler
        self._viewers = sampler.scope.attributes.viewers(segments, contexts)
        self._proposals = sampler.propose(digests, eligible, self._viewers, users, slots)
        Transaction.__init__(self, entry.handle, topic_id, digests, partitions, offsets)

    def rule(self, memory: rules.Memory, now: int) -> rules.Update:
        campaign, waiting = self.entry.campaign, self.entry.waiting.counts
        return rules.decide(
            campaign, memory, self._asked, self._viewers, waiting, self._proposals, repeat(now)
        )

    def reply(
        self,
        answers: Sequence[Any],
        values: Values,
        reason_if_none: str,
        now: int,
        outbox: Outbox,
        new: Mapping[bytes, Decision] = {},
    ) -> None:
        """Each answer is a decision or None. `new` has those that were made just now."""
        ids, _, _, _, _, _, slots, partitions, offsets, appended, _, reply_partitions = self._asked
        writer, eligible = self.entry.writer, self.entry.eligible.write(self._asked, answers, new)
        if all(answers):
            records = writer.write(ids, answers, values, eligible)
        else:
            records = [
                writer.write([id_], [answer], values, [among])[0]
                if answer
                else writer.refuse(id_, reason_if_none, now, (partition, offset), wanted or 1)
                for id_, answer, among, wanted, partition, offset in zip(
                    ids, answers, eligible, slots, partitions, offsets, strict=True
                )
            ]
            if reason_if_none == "in_repair":
                outbox.in_repair += answers.count(None)
            else:
                outbox.stale += answers.count(None)
        outbox.latencies_ms += map(now.__sub__, appended)
        decisions = zip(map(str.encode, ids), records, reply_partitions)  # noqa: B905
        outbox.answer(decisions, sum(map(len, records)))


class Answerer(Step[Row, ImpressionTransaction]):
    def __init__(
        self,
        redis: Connection,
        roster: Roster,
        parser: Parser,
        admin: Admin,
        layout: Layout,
        fits: Fits,
    ) -> None:
        super().__init__(redis, roster)
        self._parser = parser
        self._admin = admin
        self._layout = layout
        self._fits = fits

    def _parse(self, records: Sequence[Record], outbox: Outbox) -> dict[str, list[Row]]:
        parse, usable, events = self._parser.impression, [], []
        reply_partitions, layout_checked = self._layout.decisions.partitions, False
        for record in records:
            try:
                event = parse(record.value)
            except BadRecordError as bad:
                outbox.reject(record, bad.reason, bad.detail)
                continue
            if (event["reply_partition"] or 0) < reply_partitions:
                usable.append(record)
                events.append(event)
                continue
            # The partition may have been added a moment ago.
            if not layout_checked and find_layout(self._admin, create=True) != self._layout:
                raise UnavailableError("the topics have changed")
            layout_checked, last = True, reply_partitions - 1
            detail = f"reply_partition: the decisions topic has partitions 0 to {last}"
            outbox.reject(record, "invalid_field", detail)

        groups: dict[str, list[Row]] = defaultdict(list)
        if usable:
            # The columns are worked out for the whole batch, and not once for each campaign.
            _, partitions, offsets, appended, _, _ = zip(*usable, strict=True)
            rows = zip(usable, *Impressions.of(events, partitions, offsets, appended), strict=True)
            for event, row in zip(events, rows, strict=True):
                groups[event["campaign"]].append(row)
        return groups

    def _prepare(self, entries: Sequence[Entry]) -> None:
        self._fits.refresh([entry.fitted for entry in entries])

    def _transaction(self, entry: Entry, group: Sequence[Row]) -> ImpressionTransaction:
        return ImpressionTransaction(entry, self._layout.impressions.id, group)

    def _report(self, applied: ImpressionTransaction, outbox: Outbox) -> None:
        update, stored_at = applied.update, applied.handle.last_write
        applied.reply(
            update.answers, update.values, "already_answered", stored_at, outbox, update.decisions
        )
        if update.unplaced:
            applied.entry.waiting.note(update.unplaced)
        outbox.stale += update.changes.counts.get(("outcome", "stale"), 0)

    def _pass_over(self, entry: Entry, group: list[Row], held: bool, outbox: Outbox) -> None:
        """Answer with no ad, unless this very record was decided and is now being read again.

        Its decision may never have been published, and it is counted, so it has to go out.
        """
        for part in in_calls(group):
            self._answer_fenced(entry, part, outbox)

    def _answer_fenced(self, entry: Entry, group: Sequence[Row], outbox: Outbox) -> None:
        name, transaction = entry.campaign.name, self._transaction(entry, group)

        def own_decisions() -> list[Decision | None]:
            known = recall(self._redis, name, transaction.digests)
            return [
                d if d and (d.partition, d.offset) == (record.partition, record.offset) else None
                for d, (record, *_) in zip(known, group, strict=True)
            ]

        answers, values = own_decisions(), Values()
        if any(answers):
            # A recount that has not seen them on the topic must not take effect.
            end_hold(self._redis, name)
            answers, values = own_decisions(), self._values(entry)
        transaction.reply(answers, values, "in_repair", redis_now(self._redis), outbox)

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
            for record, *_, first_appended, _ in groups[name]:
                if now - first_appended <= entry.campaign.max_age:
                    first = held_from.get(record.partition, record.offset)
                    held_from[record.partition] = min(first, record.offset)

        def is_held(record: Record) -> bool:
            return record.offset >= held_from.get(record.partition, record.offset + 1)

        groups = self._parse([record for record in records if not is_held(record)], outbox)
        for name, entry in self._existing(groups, outbox).items():
            for part in in_calls(groups[name]):
                transaction = self._transaction(entry, part)
                known = recall(self._redis, name, transaction.digests)
                if any(known):
                    # As in `_pass_over`, since the campaign may be fenced too.
                    end_hold(self._redis, name)
                    known = recall(self._redis, name, transaction.digests)
                transaction.reply(known, self._values(entry), "redis_full", now, outbox)
        return [record for record in records if is_held(record)]
