"""One campaign's impressions on their way through Redis: proposals there, and decisions back."""

from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter

from schemas.parsing import Fields, first_appended
from worker.batch.outbox import Outbox
from worker.batch.roster import Entry
from worker.kafka.types import Record
from worker.store.counting import Answers, Proposals
from worker.store.packing import PROPOSAL, STALE, STORED, digest_of

Group = list[tuple[Record, Fields]]

_COLUMNS = itemgetter(
    "impression_id", "adbandit_first_appended_ms", "eligible_arms", "segment", "reply_partition"
)
# A call carries at most this many impressions, and a round trip ends once it weighs as much, with
# each call counted as twelve more. That keeps Redis free for others, and gives the worker its turn
# to prepare the next trip.
_TRIP_SIZE = 1000
_CALL_SIZE = 12


class Requests:
    """Held by column, so that most loops over them run inside the interpreter's own functions."""

    def __init__(self, entry: Entry, group: Group) -> None:
        self.name = entry.campaign.name
        self._entry = entry
        self._records, events = zip(*group, strict=True)
        _, self._partitions, self._offsets, self._appended, _, _ = zip(*self._records, strict=True)
        self._ids, self._retried, self._eligible, self._segments, self._reply_partitions = zip(
            *map(_COLUMNS, events), strict=True
        )
        self.digests = list(map(digest_of, self._ids))

    def __len__(self) -> int:
        return len(self._ids)

    def propose(self) -> Proposals:
        choices = self._entry.chooser.choose(self.digests, self._eligible, self._segments)
        first: Sequence[int] = self._appended
        if any(self._retried):
            first = list(map(first_appended, self._retried, self._appended))
        names: dict[str, int] = {}
        numbers = [names.setdefault(s, len(names) + 1) if s else 0 for s in self._segments]
        columns = self.digests, self._partitions, self._offsets, self._appended, first
        packed = b"".join(map(PROPOSAL.pack, *columns, *choices, numbers))
        return Proposals(self._entry.handle, packed, list(names))

    def reply(self, answers: Answers, if_absent: str, outbox: Outbox) -> None:
        writer = self._entry.writer
        values = writer.write(self._ids, answers.packed, answers.segments_json)
        absent = values.count(None)
        if absent:
            values = [
                value or writer.without_ad(id_, if_absent, answers.now, record)
                for value, id_, record in zip(values, self._ids, self._records, strict=True)
            ]
        keys = map(str.encode, self._ids)
        outbox.decisions += zip(keys, values, self._reply_partitions, strict=True)
        outbox.stale += absent + sum([flags & STALE for flags in answers.packed[:: STORED.size]])
        outbox.latencies_ms += [answers.now - appended for appended in self._appended]


def trips(entries: Mapping[str, Entry], groups: Mapping[str, Group]) -> Iterator[list[Requests]]:
    """Cut a batch into round trips, with no campaign twice in one.

    If a campaign's first call failed and its second did not, its offsets would pass over the first.
    """
    trip: list[Requests] = []
    size = 0
    for name, entry in entries.items():
        group = groups[name]
        for start in range(0, len(group), _TRIP_SIZE):
            trip.append(Requests(entry, group[start : start + _TRIP_SIZE]))
            size += len(trip[-1]) + _CALL_SIZE
            if size >= _TRIP_SIZE:
                yield trip
                trip, size = [], 0
    if trip:
        yield trip
