"""Whether Kafka still holds the part of a campaign's history that a replay needs."""

from collections.abc import Iterable, Sequence

from schemas.campaign import Campaign, Offsets, offset_in
from schemas.limits import CLOCK_SKEW_MS
from worker.core.model import Decision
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
    """For decisions and for feedback, the time since which nothing has expired, or zero."""
    times = []
    for topic in (layout.decisions, layout.feedback):
        ends, beginnings = admin.ends(topic)[topic.id], retained.beginnings[topic.id]
        cut = [
            p
            for p in range(topic.partitions)
            if topic.id not in needed or beginnings[p] > needed[topic.id][p]
        ]
        starts = [beginnings[p] if p in cut else ends[p] for p in range(topic.partitions)]
        firsts = {
            r.partition: r.appended
            for r in read_range(admin.settings, topic, starts, ends, first_only=True)
        }
        times.append(max((firsts.get(p, now) + CLOCK_SKEW_MS for p in cut), default=0))
    return times


class Coverage:
    """From when the shows that a replay has met are whole. It takes what `whole_from` gave."""

    def __init__(self, whole_since: Sequence[int]) -> None:
        self.covered_from = max(whole_since)
        """Every show after this time is still in Kafka, with all its feedback. Zero if all are."""
        self._feedback_whole_since = whole_since[1]

    def note(self, decision: Decision) -> None:
        if self._feedback_whole_since and decision.show.feedback_from <= self._feedback_whole_since:
            self.covered_from = max(self.covered_from, decision.show.decided_at)
