"""A worker's part in repairs: it catches up what it can, and says once what it cannot."""

import logging
import time
from collections.abc import Sequence

from schemas.campaign import Campaign
from schemas.errors import UserError
from worker.kafka.admin import Admin
from worker.replay.restore import catch_up, drop_abandoned_drafts
from worker.store.connection import Connection
from worker.telemetry import metrics

log = logging.getLogger(__name__)

# A campaign that was refused is tried again after this many times as long as the try took.
_PAUSE_PER_TRY = 10


class Repairs:
    def __init__(self, redis: Connection, admin: Admin, worker_id: str) -> None:
        self.under_way = False
        """Whether the last run left a campaign that some process is repairing, or soon will."""
        self._redis = redis
        self._admin = admin
        self._id = worker_id
        self._refused_until: dict[str, float] = {}

    def run(self, names: Sequence[str], behind: Sequence[Campaign]) -> None:
        """`names` are all the campaigns in Redis, and `behind` those that need a repair."""
        drop_abandoned_drafts(self._redis, names)
        metrics.FENCED.set(len(behind))
        refused = self._refused_until
        self._refused_until = {c.name: refused[c.name] for c in behind if c.name in refused}
        left = len(behind)
        if due := [c for c in behind if refused.get(c.name, 0) <= time.monotonic()]:
            left -= self._catch_up(due)
        metrics.FENCED.set(left)
        self.under_way = left > len(self._refused_until)

    def _catch_up(self, due: Sequence[Campaign]) -> int:
        began = time.monotonic()
        repair = catch_up(self._redis, self._admin, due, self._id)
        metrics.REPAIRS.inc(len(repair.done))
        again_at = began + _PAUSE_PER_TRY * (time.monotonic() - began)
        for name, error in repair.refused.items():
            if isinstance(error, UserError):
                if name not in self._refused_until:
                    log.error("The campaign %r gets no ads until it is repaired: %s", name, error)
                self._refused_until[name] = again_at
        return len(repair.done)
