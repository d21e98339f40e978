"""Giving each campaign's sampler what it draws by: the latest plan, or a fit for each batch."""

import math
import time
from collections.abc import Collection
from contextlib import suppress

from worker.learner.pupil import fit_from_redis
from worker.pipeline.roster import Entry, Roster
from worker.policies import fit_policy, needs_plans, policy_of
from worker.store.connection import Connection, ShardDownError
from worker.store.plans import Announcements, read_plan
from worker.store.states import read_for_fits

# No batch draws by a plan that was replaced longer ago than this.
_LISTEN_SECONDS = 0.02


class Plans:
    """Plans come by the clock, so a run that is to repeat `fits_each_batch` instead."""

    def __init__(self, redis: Connection, roster: Roster, fits_each_batch: bool = False) -> None:
        self._redis, self._roster, self._fits_each_batch = redis, roster, fits_each_batch
        self._announcements = Announcements(redis)
        self._listened_at = -math.inf

    def give(self, entries: Collection[Entry]) -> None:
        """Call it before they draw."""
        now, by_totals = self._listen(), []
        for entry in entries:
            if entry.has_latest_plan:
                entry.plan_used_since = entry.plan_used_since or now
            elif not policy_of(entry.campaign).has_plans:
                by_totals.append(entry)
            elif not needs_plans(entry.campaign):
                continue
            elif self._fits_each_batch:
                entry.sampler.use(fit_from_redis(self._redis, entry.sampler.scope))
            else:
                self._load(entry)
                entry.plan_used_since = now
        if by_totals:
            states = read_for_fits(self._redis, [entry.campaign for entry in by_totals], ["totals"])
            for entry, state in zip(by_totals, states, strict=True):
                entry.sampler.use(fit_policy(entry.sampler.scope, state.tally, state.now))

    def load_all(self, patience: float) -> None:
        """A campaign with no plan is split evenly, so the learners get this long to make one."""
        deadline = self._listen() + patience
        lacking = [each for each in self._roster.find_all().values() if needs_plans(each.campaign)]
        while not self._fits_each_batch and (lacking := [e for e in lacking if not self._load(e)]):
            if time.monotonic() >= deadline:
                return
            time.sleep(_LISTEN_SECONDS)

    def oldest_in_use(self) -> float:
        """The seconds since the first decision that no plan has learned from."""
        now = self._listen()
        return now - min((e.plan_used_since or now for e in self._roster.entries), default=now)

    def _load(self, entry: Entry) -> bool:
        if plan := read_plan(self._redis, entry.campaign):
            entry.sampler.use(plan)
        entry.has_latest_plan = True
        return bool(plan)

    def _listen(self) -> float:
        """Returns the time."""
        if (now := time.monotonic()) > self._listened_at + _LISTEN_SECONDS:
            # While the announcements' shard is down, the plans in hand serve on.
            with suppress(ShardDownError):
                names, self._listened_at = self._announcements.read(), now
                for entry in self._roster.entries if names is None else self._roster.met(names):
                    entry.has_latest_plan, entry.plan_used_since = False, None
        return now
