"""Whether Kafka still holds the part of a campaign's history that a replay needs."""

from collections.abc import Iterable, Sequence

import numpy as np

from schemas.campaign import Campaign, Offsets, offset_in
from schemas.limits import CLOCK_SKEW_MS
from worker.core.model import Decision
from worker.core.periods import period_lengths
from worker.core.table import TOTALS, Table
from worker.core.tally import Tally
from worker.kafka.admin import Admin, Topic
from worker.kafka.reader import read_range
from worker.kafka.topics import Layout


def needed_from(layout: Layout, campaign: Campaign, checkpoint: Offsets | None = None) -> Offsets:
    """Where a replay starts. A topic that has been replaced since is left out."""
    noted = [campaign.starts or {}, checkpoint or {}]
    return {
        topic.id: [max(offset_in(n, topic.id, p) for n in noted) for p in range(topic.partitions)]
        for topic in (layout.decisions, layout.feedback)
        if any(topic.id in offsets for offsets in noted)
    }


class Retained:
    def __init__(self, admin: Admin, layout: Layout) -> None:
        self._topics = (layout.decisions, layout.feedback)
        self.beginnings = admin.beginnings(*self._topics)

    def gaps(self, needed: Offsets) -> list[Topic]:
        return [
            topic
            for topic in self._topics
            if topic.id not in needed
            or any(map(int.__gt__, self.beginnings[topic.id], needed[topic.id]))
        ]

    def earliest(self, needs: Iterable[Offsets]) -> Offsets:
        """The offsets to read from, for all that is needed and still there."""
        needs = list(needs)
        return {
            topic_id: [
                max(beginning, min(offset_in(needed, topic_id, p) for needed in needs))
                for p, beginning in enumerate(beginnings)
            ]
            for topic_id, beginnings in self.beginnings.items()
        }


def whole_from(
    admin: Admin, layout: Layout, retained: Retained, needed: Offsets, now: int
) -> list[int]:
    """For decisions and for feedback, a time since which surely nothing has expired, or zero.

    Kafka does not tell how old the expired records were, only how old the next one is. So for a
    quiet partition this time is far too late, and only Redis's counts can show an earlier one.
    """
    times = []
    for topic in (layout.decisions, layout.feedback):
        ends, beginnings = admin.ends(topic)[topic.id], retained.beginnings[topic.id]
        is_replaced = topic.id not in needed
        cut = [p for p, first in enumerate(beginnings) if first > offset_in(needed, topic.id, p)]
        starts = [beginnings[p] if p in cut or is_replaced else end for p, end in enumerate(ends)]
        firsts = {
            r.partition: r.appended
            for r in read_range(admin.settings, topic, starts, ends, first_only=True)
        }
        losses_end = [firsts.get(p, now) for p in cut]
        if is_replaced:
            # The old topic's records came before any of this one's.
            losses_end.append(min(firsts.values(), default=now))
        times.append(max(losses_end) + CLOCK_SKEW_MS if losses_end else 0)
    return times


class Coverage:
    """From when the shows that a replay has met are whole. It takes what `whole_from` gave."""

    def __init__(self, whole_since: Sequence[int]) -> None:
        self._decisions_since, self._feedback_since = whole_since
        self.feedback_kept_from = self._feedback_since
        """Every show after this time has all its feedback in Kafka. Zero if all have."""

    @property
    def covered_from(self) -> int:
        """Every show after this time is still in Kafka, with all its feedback. Zero if all are."""
        return max(self._decisions_since, self.feedback_kept_from)

    def note(self, decision: Decision) -> None:
        if self._feedback_since and decision.show.feedback_from <= self._feedback_since:
            self.feedback_kept_from = max(self.feedback_kept_from, decision.show.decided_at)

    def extend_to(self, agreed_from: int) -> None:
        """After this time the topics give all that Redis has counted, so they lack nothing."""
        self._decisions_since = min(self._decisions_since, agreed_from)
        self.feedback_kept_from = min(self.feedback_kept_from, agreed_from)


def totals_by_period(tally: Tally) -> Table:
    """Of a folded tally: a row for each period and arm."""
    timeline = tally.timeline
    return Table({name: timeline[name] for name in ("second", "arm", *TOTALS)}).summed()


def unequal_periods(held: Tally, recount: Tally) -> list[range]:
    """Those in which the topics do not give what Redis has counted, in epoch milliseconds."""
    now = recount.folded_at
    taken_back = totals_by_period(recount).scaled(-1, *TOTALS)
    unequal = Table.joined(totals_by_period(held.as_of(now)), taken_back).summed()
    starts = np.unique(unequal["second"])
    ends = starts + period_lengths(starts, now)
    return list(map(range, (1000 * starts).tolist(), (1000 * ends).tolist()))
