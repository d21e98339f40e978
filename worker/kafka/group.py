"""Where the consumer group starts, and how far it has got."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence

from schemas.campaign import Offsets, offset_in
from schemas.times import parse_duration
from worker.kafka.admin import Admin, Topic
from worker.kafka.topics import Layout


def set_first_offsets(admin: Admin, layout: Layout, histories: Sequence[Offsets]) -> None:
    """Choose where the group starts reading each topic for which it has no offsets yet.

    `histories` holds, for each campaign, the offsets at which its records begin.
    """
    for topic in (layout.impressions, layout.feedback):
        if admin.has_committed(topic):
            continue
        offsets = _start(admin, topic)
        if topic == layout.feedback:
            # Go back to where the oldest campaign began, so that no click is missed. That is
            # harmless: unlike an old impression, old feedback causes no decision to be sent.
            beginnings = admin.beginnings(topic)[topic.id]
            offsets = [
                max(beginnings[p], min([start, *(offset_in(h, topic.id, p) for h in histories)]))
                for p, start in enumerate(offsets)
            ]
        admin.set_offsets(topic, offsets)


def _start(admin: Admin, topic: Topic) -> list[int]:
    start_from = admin.settings.start_from
    if start_from == "earliest":
        return admin.beginnings(topic)[topic.id]
    if start_from == "latest":
        return admin.readable_ends(topic)[topic.id]
    return admin.offsets_at(topic, max(int(time.time() * 1000) - parse_duration(start_from), 0))


def inputs(layout: Layout) -> dict[str, Topic]:
    return {"impressions": layout.impressions, "feedback": layout.feedback}


def lag(layout: Layout, ends: Offsets, committed: Offsets) -> dict[str, int]:
    return {
        role: sum(max(a - b, 0) for a, b in zip(ends[topic.id], committed[topic.id], strict=True))
        for role, topic in inputs(layout).items()
    }


def expired_unread(
    admin: Admin, layout: Layout, skipped: Iterable[tuple[str, int, int]]
) -> Counter[str]:
    """Per input, how many offsets lie between where the group was and what Kafka still has."""
    beginnings = admin.beginnings(*inputs(layout).values())
    expired: Counter[str] = Counter()
    for role, topic in inputs(layout).items():
        for name, partition, offset in set(skipped):
            if name == topic.name:
                expired[role] += max(offset_in(beginnings, topic.id, partition) - offset, 0)
    return +expired
