"""Whether Kafka still holds the part of a campaign's history that a replay needs."""

from collections.abc import Iterable

from schemas.campaign import Campaign, Offsets, offset_in
from worker.kafka.admin import Admin, Topic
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
