"""Answering a batch's impressions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from schemas.errors import UnavailableError
from schemas.parsing import BadRecordError, Parser, first_appended
from worker.batch.outbox import Outbox
from worker.batch.requests import Group, Requests, trips
from worker.batch.roster import Entry, Roster
from worker.kafka.topics import Layout
from worker.kafka.types import Record
from worker.servers import Servers
from worker.store.counting import Answers, Proposals


class Answerer:
    def __init__(self, servers: Servers, layout: Layout, parser: Parser, roster: Roster) -> None:
        self._servers = servers
        self._layout = layout
        self._parser = parser
        self._roster = roster

    def answer(self, records: Sequence[Record], outbox: Outbox) -> None:
        groups = self._parse(records, outbox)
        # When a campaign's definition has changed, all that is unanswered goes round again.
        while groups:
            entries = self._known(groups, outbox)
            choosers = [entry.chooser for entry in entries.values()]
            self._roster.choosers.refresh(self._servers.redis, choosers)
            for name, count in self._decide(trips(entries, groups), outbox):
                if rest := groups.pop(name)[count:]:
                    groups[name] = rest

    def _decide(self, to_make: Iterator[list[Requests]], outbox: Outbox) -> list[tuple[str, int]]:
        """Make trips until a definition has changed. Returns whose impressions are answered."""
        answered: list[tuple[str, int]] = []
        back: list[tuple[Requests, Answers]] = []
        ready: dict[Requests, Proposals] = {}

        def reply_and_propose() -> None:
            """For the trips before and after the one that Redis is working on."""
            nonlocal ready
            for requests, answers in back:
                requests.reply(answers, "already_answered", outbox)
                answered.append((requests.name, len(requests)))
            back.clear()
            ready = {requests: requests.propose() for requests in next(to_make, ())}

        decide, topic_id = self._servers.counting.decide, self._layout.impressions.id
        reply_and_propose()
        while trip := ready:
            replies = decide(topic_id, list(trip.values()), meanwhile=reply_and_propose)
            for requests, answers in zip(trip, replies, strict=True):
                if answers:
                    back.append((requests, answers))
                else:
                    self._roster.forget(requests.name)
                    ready, to_make = {}, iter(())
        reply_and_propose()
        return answered

    def answer_stale(self, records: Sequence[Record], outbox: Outbox) -> list[Record]:
        """For a full Redis: answer what has gone stale, storing nothing, and return the rest.

        Decisions are forgotten only as impressions are read. If none were, a Redis full of young
        decisions would stay full for ever.
        """
        now, everything = self._servers.presence.now(), Outbox(outbox.max_letter_bytes)
        groups = self._parse(records, everything)
        # No script runs here to notice that a definition has changed.
        for name in groups:
            self._roster.forget(name)
        held_from: dict[int, int] = {}
        for name, entry in self._known(groups, everything).items():
            for record, event in groups[name]:
                since = first_appended(event["adbandit_first_appended_ms"], record.appended)
                if now - since <= entry.campaign.max_age:
                    first = held_from.get(record.partition, record.offset)
                    held_from[record.partition] = min(first, record.offset)

        def is_held(record: Record) -> bool:
            return record.offset >= held_from.get(record.partition, record.offset + 1)

        groups = self._parse([record for record in records if not is_held(record)], outbox)
        for name, entry in self._known(groups, outbox).items():
            requests = Requests(entry, groups[name])
            answers = Answers(now, *self._servers.counting.recall(entry.handle, requests.digests))
            requests.reply(answers, "redis_full", outbox)
        return [record for record in records if is_held(record)]

    def _parse(self, records: Sequence[Record], outbox: Outbox) -> dict[str, Group]:
        groups: dict[str, Group] = defaultdict(list)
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
            if not layout_checked and self._servers.layout() != self._layout:
                raise UnavailableError("the topics have changed")
            layout_checked = True
            detail = f"reply_partition: the decisions topic has partitions 0 to {partitions - 1}"
            outbox.reject(record, "invalid_field", detail)
        return groups

    def _known(self, groups: dict[str, Group], outbox: Outbox) -> dict[str, Entry]:
        entries = self._roster.find(groups)
        for name in groups.keys() - entries.keys():
            records = (record for record, _ in groups.pop(name))
            self._roster.turn_away(name, records, outbox, "does not exist")
        return entries
