"""Who is alive, who waits, and which worker keeps house."""

from typing import NamedTuple

from worker.store.connection import Connection, pairs
from worker.store.keys import FORMAT, campaign_key, waiting_key, workers_key

BEAT_LASTS_MS = 6_000
WORKER_PREFIX, _LEARNER_PREFIX = "adbandit-", "learner-of-"


def learner_of(worker_id: str) -> str:
    return _LEARNER_PREFIX + worker_id


class Beats(NamedTuple):
    now: int
    by_id: dict[str, int]

    def is_alive(self, process_id: str) -> bool:
        return self.now - self.by_id.get(process_id, 0) < BEAT_LASTS_MS

    @property
    def workers(self) -> list[str]:
        """Those that are alive."""
        return self.workers_heard_within(BEAT_LASTS_MS)

    @property
    def learners(self) -> list[str]:
        """Those that are alive."""
        return [id_ for id_ in self.by_id if id_.startswith(_LEARNER_PREFIX) and self.is_alive(id_)]

    @property
    def workers_without_learner(self) -> list[str]:
        """When both are killed, the learner's beat may run out a little before the worker's."""
        surely_alive = self.workers_heard_within(BEAT_LASTS_MS // 2)
        return [id_ for id_ in surely_alive if not self.is_alive(learner_of(id_))]

    def workers_heard_within(self, ms: int) -> list[str]:
        """Learners and rebuilds beat too."""
        heard = (id_ for id_, at in self.by_id.items() if self.now - at < ms)
        return [id_ for id_ in heard if id_.startswith(WORKER_PREFIX)]


class Presence:
    def __init__(self, redis: Connection, format_: str = FORMAT) -> None:
        self._redis = redis
        self._key = workers_key(redis.namespace, format_)

    def beat(self, process_id: str, would_keep_house: bool) -> bool:
        """True if this process is the housekeeper."""
        reply = self._redis.call(
            "beat", [self._key], process_id, BEAT_LASTS_MS, int(would_keep_house)
        )
        return bool(reply)

    def leave(self, *process_ids: str) -> None:
        self._redis.command("HDEL", self._key, *process_ids)

    def read(self) -> Beats:
        now, flat = self._redis.call("presence", [self._key])
        beats = {id_.decode(): int(at) for id_, at in pairs(flat).items() if id_ != b"housekeeper"}
        return Beats(now, beats)


class WaitingWorkers:
    """Kept apart from the beats, since a beat promises repairs that all decisions are published."""

    def __init__(self, redis: Connection) -> None:
        self._redis = redis
        self._key = waiting_key(redis.namespace)

    def add(self, worker_id: str, reason: str) -> None:
        """It must be repeated as often as a beat."""
        self._redis.call("waiting", [self._key], worker_id, reason, BEAT_LASTS_MS)

    def remove(self, worker_id: str) -> None:
        self._redis.command("HDEL", self._key, worker_id)

    def reasons(self) -> dict[str, str]:
        """By each worker's id."""
        now, flat = self._redis.call("presence", [self._key])
        notes = {id_.decode(): note.decode().split(" ", 1) for id_, note in pairs(flat).items()}
        return {id_: reason for id_, (at, reason) in notes.items() if now - int(at) < BEAT_LASTS_MS}


def redis_now(redis: Connection, campaign: str = "") -> int:
    """Redis's clock, in epoch milliseconds. In a Cluster, that of the campaign's shard."""
    namespace = redis.namespace
    key = campaign_key(namespace, campaign, "campaign") if campaign else workers_key(namespace)
    now: int = redis.call("now", [key])
    return now
