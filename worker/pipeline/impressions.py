"""Answering a batch's impressions."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import repeat
from operator import itemgetter

from schemas.errors import UnavailableError
from schemas.parsing import BadRecordError, Fields, Parser, first_appended
from worker.core import rules
from worker.core.model import Decision, Impressions
from worker.kafka.admin import Admin
from worker.kafka.topics import Layout, find_layout
from worker.kafka.types import Record
from worker.pipeline.fits import Fits
from worker.pipeline.outbox import Outbox
from worker.pipeline.roster import Entry, Roster
from worker.pipeline.step import Group, Step
from worker.store.connection import Connection
from worker.store.counting import Transaction
from worker.store.decisions import recall
from worker.store.draft import end_hold
from worker.store.presence import redis_now
from worker.store.states import read_states

_REPLY_PARTITION = itemgetter("reply_partition")


class ImpressionTransaction(Transaction):
    """Some of one campaign's impressions, with an ad proposed for each."""

    script = "decide"

    def __init__(self, entry: Entry, topic_id: str, group: Group[Fields]) -> None:
        records, self._events = zip(*group, strict=True)
        _, partitions, offsets, appended, _, _ = zip(*records, strict=True)
        self._entry = entry
        self._asked = asked = Impressions.of(self._events, partitions, offsets, appended)
        sampler = entry.fitted.sampler
        self._proposals = sampler.propose(asked.digests, asked.eligible_arms, asked.segments)
        super().__init__(entry.handle, topic_id, set(partitions), asked.digests)

    def rule(self, memory: rules.Memory, now: int) -> rules.Update:
        return rules.decide(self._entry.campaign, memory, self._asked, self._proposals, repeat(now))

    def reply(
        self,
        answers: Sequence[Decision | None],
        segments: Sequence[str],
        reason_if_none: str,
        now: int,
        outbox: Outbox,
    ) -> None:
        asked, writer = self._asked, self._entry.writer
        decisions = list(filter(None, answers))
        if len(decisions) == len(answers):
            values = writer.write(asked.ids, decisions, segments)
        else:
            sources = zip(asked.partitions, asked.offsets, strict=True)
            values = [
                writer.write([id_], [answer], segments)[0]
                if answer
                else writer.refuse(id_, reason_if_none, now, source)
                for id_, answer, source in zip(asked.ids, answers, sources, strict=True)
            ]
        keys, partitions = map(str.encode, asked.ids), map(_REPLY_PARTITION, self._events)
        outbox.decisions += zip(keys, values, partitions, strict=True)
        if reason_if_none == "in_repair":
            outbox.in_repair += len(answers) - len(decisions)
        else:
            outbox.stale += len(answers) - len(decisions)
        outbox.latencies_ms += map(now.__sub__, asked.appended)


class Answerer(Step[Fields, ImpressionTransaction]):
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

    def _parse(self, records: Sequence[Record], outbox: Outbox) -> dict[str, Group[Fields]]:
        groups: dict[str, Group[Fields]] = defaultdict(list)
        parse, partitions = self._parser.impression, self._layout.decisions.partitions
        layout_checked = False
        for record in records:
            try:
                event = parse(record.value)
            except BadRecordError as bad:
                outbox.reject(record, bad.reason, bad.detail)
                continue
            if (event["reply_partition"] or 0) < partitions:
                groups[event["campaign"]].append((record, event))
                continue
            # The partition may have been added a moment ago.
            if not layout_checked and find_layout(self._admin, create=True) != self._layout:
                raise UnavailableError("the topics have changed")
            layout_checked = True
            detail = f"reply_partition: the decisions topic has partitions 0 to {partitions - 1}"
            outbox.reject(record, "invalid_field", detail)
        return groups

    def _prepare(self, entries: Sequence[Entry]) -> None:
        self._fits.refresh([entry.fitted for entry in entries])

    def _transaction(self, entry: Entry, group: Group[Fields]) -> ImpressionTransaction:
        return ImpressionTransaction(entry, self._layout.impressions.id, group)

    def _report(self, applied: ImpressionTransaction, outbox: Outbox) -> None:
        update, stored_at = applied.update, applied.handle.last_write
        applied.reply(update.answers, update.segments, "already_answered", stored_at, outbox)
        outbox.stale += update.changes.counts.get(("outcome", "stale"), 0)

    def _pass_over(self, entry: Entry, group: Group[Fields], held: bool, outbox: Outbox) -> None:
        """Answer with no ad, unless this very record was decided and is now being read again.

        Its decision may never have been published, and it is counted, so it has to go out.
        """
        name, transaction = entry.campaign.name, self._transaction(entry, group)

        def own_decisions() -> list[Decision | None]:
            known = recall(self._redis, name, transaction.digests)
            return [
                d if d and (d.partition, d.offset) == (record.partition, record.offset) else None
                for d, (record, _) in zip(known, group, strict=True)
            ]

        answers, segments = own_decisions(), []
        if any(answers):
            # A recount that has not seen them on the topic must not take effect.
            end_hold(self._redis, name)
            answers, segments = own_decisions(), self._segments(entry)
        transaction.reply(answers, segments, "in_repair", redis_now(self._redis), outbox)

    def _segments(self, entry: Entry) -> list[str]:
        return read_states(self._redis, [entry.campaign], ["counts"])[0].tally.segments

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
            for record, event in groups[name]:
                since = first_appended(event["adbandit_first_appended_ms"], record.appended)
                if now - since <= entry.campaign.max_age:
                    first = held_from.get(record.partition, record.offset)
                    held_from[record.partition] = min(first, record.offset)

        def is_held(record: Record) -> bool:
            return record.offset >= held_from.get(record.partition, record.offset + 1)

        groups = self._parse([record for record in records if not is_held(record)], outbox)
        for name, entry in self._existing(groups, outbox).items():
            transaction = self._transaction(entry, groups[name])
            known = recall(self._redis, name, transaction.digests)
            transaction.reply(known, self._segments(entry), "redis_full", now, outbox)
        return [record for record in records if is_held(record)]
