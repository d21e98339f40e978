"""A learner: it takes its share of the campaigns, and attends to each in turn."""

import math
import random
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from hashlib import blake2b
from operator import attrgetter

from schemas.errors import UnavailableError, UserError
from worker.learner.pupil import Pupil
from worker.store.connection import Connection, ShardDownError
from worker.store.definitions import Definitions
from worker.store.plans import read_pulses
from worker.store.presence import Presence, learner_of

_SHARE_SECONDS, _BEAT_SECONDS = 0.1, 1
# So many campaigns are looked at together. If none needs anything, a pause follows.
_PULSES_AT_ONCE, _PAUSE_SECONDS = 10, 0.02
_OUTAGE_SECONDS = 0.5


def share_of(learner: str, learners: Collection[str], names: Iterable[str]) -> list[str]:
    """Rendezvous hashing: when a learner comes or goes, only its own campaigns move."""

    def owner(name: str) -> str:
        return max(learners, key=lambda each: blake2b(f"{each} {name}".encode()).digest())

    return [name for name in names if owner(name) == learner] if learner in learners else []


class Learner:
    """It works only while its worker does, which has checked that this is the right Redis."""

    def __init__(self, redis: Connection, worker_id: str) -> None:
        self.stop = threading.Event()
        self._redis, self._presence = redis, Presence(redis)
        self._worker_id, self._id = worker_id, learner_of(worker_id)
        self._pupils: dict[str, Pupil] = {}
        self._shared: tuple[list[str], list[str]] = [], []
        self._beat_at = 0.0

    def run(self) -> None:
        """Returns once `stop` is set, or one of its threads has failed."""
        # Campaigns whose work takes long have a thread of their own, so that no other waits.
        lanes = [threading.Thread(target=self._work, args=[slow], daemon=True) for slow in (0, 1)]
        for lane in lanes:
            lane.start()
        while all(lane.is_alive() for lane in lanes) and not self.stop.is_set():
            # The worker meets the same errors, and reports them.
            with suppress(UnavailableError, UserError):
                self._take_share()
            self.stop.wait(_SHARE_SECONDS)

    def _take_share(self) -> None:
        beats, names = self._presence.read(), []
        if beats.is_alive(self._worker_id):
            if time.monotonic() >= self._beat_at:
                self._presence.beat(self._id, would_keep_house=False)
                self._beat_at = time.monotonic() + _BEAT_SECONDS
            names = Definitions(self._redis).names()
        if (shared := (sorted(beats.learners), names)) != self._shared:
            self._shared, known = shared, self._pupils
            # The turns differ, since hundreds of fits in a row would take a core from decisions.
            self._pupils = {
                name: known.get(name) or Pupil(self._redis, name, turn=random.random())
                for name in share_of(self._id, *shared)
            }

    def _work(self, slow: bool) -> None:
        worked_for, idle_since = 0.0, -math.inf
        while not self.stop.is_set():
            pupils = [pupil for pupil in self._pupils.values() if pupil.is_slow == slow]
            if not pupils:
                self.stop.wait(_SHARE_SECONDS if slow else _PAUSE_SECONDS)
            for first in range(0, len(pupils), _PULSES_AT_ONCE):
                some, began = pupils[first : first + _PULSES_AT_ONCE], time.thread_time()
                idleness = (time.monotonic() - idle_since) / worked_for if worked_for else math.inf
                if self._attend(some, slow, idleness):
                    worked_for, idle_since = time.thread_time() - began, time.monotonic()
                else:
                    self.stop.wait(_PAUSE_SECONDS)

    def _attend(self, pupils: list[Pupil], slow: bool, idleness: float) -> bool:
        """Whether there was anything to do. Spare time goes to the oldest plan."""
        worked = False
        try:
            pulses = read_pulses(self._redis, [(pupil.name, pupil.pulse) for pupil in pupils])
            for pupil, pulse in zip(pupils, pulses, strict=True):
                pupil.pulse = pulse
            for pupil in sorted(pupils, key=attrgetter("fitted_at")):
                if pupil.is_slow == slow and pupil.attend(0 if worked else idleness):
                    worked = True
        except (ShardDownError, UserError):
            # The fault may be one campaign's, and then the others can still learn.
            if len(pupils) > 1:
                for pupil in pupils:
                    worked |= self._attend([pupil], slow, 0 if worked else idleness)
        except UnavailableError:
            self.stop.wait(_OUTAGE_SECONDS)
        return worked
