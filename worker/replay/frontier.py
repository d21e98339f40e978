"""How far a repair can read, and when all that the workers have decided lies before that."""

import time
from typing import NamedTuple

from schemas.campaign import Offsets
from schemas.errors import UnavailableError
from schemas.limits import CLOCK_SKEW_MS
from worker.kafka.admin import Admin
from worker.kafka.reader import read_range
from worker.kafka.topics import Layout
from worker.store.connection import Connection
from worker.store.presence import Presence, redis_now

# Kafka's default limit on how long a transaction may stay open.
_LONGEST_TRANSACTION_MS = 900_000
_WORKERS_PATIENCE_SECONDS = 60


class Frontier(NamedTuple):
    """How far a repair reads, and what may still come after that."""

    layout: Layout
    now: int
    ends: Offsets
    committed_impressions: list[int]
    impressions_read_to: int
    feedback_read_to: int


def read_frontier(admin: Admin, layout: Layout, now: int) -> Frontier:
    impressions = layout.impressions
    committed = admin.committed(impressions)[impressions.id]
    ends = admin.readable_ends(layout.decisions, layout.feedback, impressions)
    in_transaction = admin.ends(layout.decisions, layout.feedback, impressions) != ends
    read_to = _read_to(now, in_transaction)
    starts = list(map(max, committed, admin.beginnings(impressions)[impressions.id]))
    unread = read_range(
        admin.settings, impressions, starts, ends.pop(impressions.id), first_only=True
    )
    oldest_unread = min([read_to, *(record.appended - CLOCK_SKEW_MS for record in unread)])
    return Frontier(layout, now, ends, committed, oldest_unread, read_to)


def readable_history(admin: Admin, layout: Layout, now: int) -> tuple[Offsets, int]:
    """Where the decisions and the feedback end, and the time up to which that is all feedback."""
    feedback = layout.feedback
    written = admin.ends(feedback)[feedback.id]
    ends = admin.readable_ends(feedback) | admin.readable_ends(layout.decisions)
    in_transaction = any(map(int.__lt__, ends[feedback.id], written))
    return ends, _read_to(now, in_transaction)


def _read_to(now: int, in_transaction: bool) -> int:
    return now - CLOCK_SKEW_MS - _LONGEST_TRANSACTION_MS * in_transaction


def wait_for_workers(redis: Connection, admin: Admin) -> None:
    """A worker may hold decisions that Redis once acknowledged. It publishes them, then beats."""
    since, deadline = redis_now(redis), time.monotonic() + _WORKERS_PATIENCE_SECONDS
    while True:
        beats = Presence(redis).read().by_id
        silent = [member for member in admin.members() if beats.get(member, 0) <= since]
        if not silent:
            return
        if time.monotonic() > deadline:
            raise UnavailableError(
                f"the group member {silent[0]} has not reported to this Redis, so no repair is safe"
            )
        time.sleep(0.05)
