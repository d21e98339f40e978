"""Counting a batch's feedback."""

from collections import defaultdict
from collections.abc import Sequence

from schemas.campaign import Campaign, offset_in
from schemas.parsing import BadRecordError, Parser
from worker.batch.outbox import Outbox
from worker.batch.roster import Roster
from worker.kafka.admin import Topic
from worker.kafka.types import Record
from worker.parsing import signal_of
from worker.store.counting import Counting
from worker.store.packing import SIGNAL, SKIPPED, Signal
from worker.store.snapshot import HINTS

_Group = list[tuple[Record, Signal]]


class FeedbackCounter:
    def __init__(self, counting: Counting, topic: Topic, parser: Parser, roster: Roster) -> None:
        self._counting = counting
        self._topic = topic
        self._parser = parser
        self._roster = roster

    def count(self, records: Sequence[Record], outbox: Outbox) -> None:
        groups: dict[str, _Group] = defaultdict(list)
        for record in records:
            try:
                name, signal = signal_of(self._parser, record)
            except BadRecordError as bad:
                outbox.reject(record, bad.reason, bad.detail)
            else:
                groups[name].append((record, signal))

        # A campaign whose definition has changed goes round again.
        while groups:
            entries = self._roster.find(groups)
            for name in groups.keys() - entries.keys():
                self._turn_away(name, groups.pop(name), outbox, "does not exist")
            calls = [
                (entry.handle, b"".join(self._pack(entry.campaign, groups[name])))
                for name, entry in entries.items()
            ]
            replies = self._counting.feedback(self._topic.id, calls)
            for (name, entry), outcomes in zip(entries.items(), replies, strict=True):
                if outcomes is None:
                    self._roster.forget(name)
                    continue
                outbox.feedback.update({o: n for o, n in outcomes.items() if o not in HINTS})
                before = [
                    pair for pair in groups.pop(name) if self._precedes(entry.campaign, pair[1])
                ]
                self._turn_away(name, before, outbox, "did not exist yet")

    def _pack(self, campaign: Campaign, group: _Group) -> list[bytes]:
        return [SIGNAL.pack(*signal) for _, signal in group if not self._precedes(campaign, signal)]

    def _precedes(self, campaign: Campaign, signal: Signal) -> bool:
        return signal.offset < offset_in(campaign.starts or {}, self._topic.id, signal.partition)

    def _turn_away(self, name: str, group: _Group, outbox: Outbox, why: str) -> None:
        # A view or a conversion is skipped, whichever campaign it names.
        wanted = [record for record, signal in group if signal.kind != SKIPPED]
        outbox.feedback["skipped"] += len(group) - len(wanted)
        self._roster.turn_away(name, wanted, outbox, why)
