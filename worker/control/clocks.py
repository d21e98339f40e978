"""Noticing when the times on input records cannot be trusted."""

import logging
import time
from collections.abc import Iterable, Iterator

from schemas.campaign import Offsets
from schemas.limits import CLOCK_SKEW_MS
from worker.kafka.admin import Admin, Topic
from worker.kafka.reader import read_range
from worker.store.connection import Connection
from worker.store.presence import redis_now

log = logging.getLogger(__name__)

_CHECK_SECONDS, _SECONDS_AFTER_A_WARNING = 30, 3600


class ClockWatch:
    """A record that arrived between two looks at a topic must bear a time between them."""

    def __init__(self, redis: Connection, admin: Admin) -> None:
        self._redis = redis
        self._admin = admin
        self._first_look: tuple[int, Offsets] | None = None
        self._due_at = 0.0

    def look(self, *topics: Topic) -> None:
        """Call it every few seconds. It warns if the clocks disagree."""
        if time.monotonic() < self._due_at:
            return
        first_look, self._first_look = self._first_look, None
        if not first_look:
            self._first_look = redis_now(self._redis), self._admin.ends(*topics)
            return
        self._due_at = time.monotonic() + _CHECK_SECONDS
        for disagreement in self._disagreements(topics, *first_look):
            log.warning(disagreement)
            self._due_at = time.monotonic() + _SECONDS_AFTER_A_WARNING

    def _disagreements(self, topics: Iterable[Topic], since: int, starts: Offsets) -> Iterator[str]:
        for topic in topics:
            # A topic that has changed since the first look has to wait for the next.
            if len(starts.get(topic.id, ())) != topic.partitions:
                continue
            ends, now = self._admin.readable_ends(topic)[topic.id], redis_now(self._redis)
            settings = self._admin.settings
            for record in read_range(settings, topic, starts[topic.id], ends, first_only=True):
                ahead, behind = record.appended - now, since - record.appended
                if max(ahead, behind) > CLOCK_SKEW_MS:
                    yield (
                        f"The clocks disagree: a new record on {topic.name} is stamped "
                        f"{max(ahead, behind) // 1000} s {'ahead of' if ahead > 0 else 'behind'} "
                        "Redis. That can make impressions stale and clicks late or unmatched. Set "
                        "message.timestamp.type=LogAppendTime on the topic, or fix the clock"
                    )
                    break
