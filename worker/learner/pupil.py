"""One campaign, as a learner looks after it: when it is folded, and when it gets a new plan."""

import ctypes
import logging
import math
import platform
import random
import time
from collections.abc import Callable

from schemas.campaign import Campaign
from schemas.errors import UnavailableError
from worker.core.chances import Fit, Scope
from worker.core.plan import Plan
from worker.policies import fit_policy, needs_plans, policy_of
from worker.store.claims import keep_claims
from worker.store.connection import Connection
from worker.store.definitions import Definitions, version_tag
from worker.store.folds import compact
from worker.store.plans import Pulse, publish_plan, publish_trouble
from worker.store.states import read_for_fits

log = logging.getLogger(__name__)

# News is large if it is this share of all that is known.
_LARGE_NEWS = 0.05
# News gets a plan once the learner has been idle for this many times as long as it last worked.
_IDLENESS_FOR_LARGE_NEWS, _IDLENESS_FOR_SLIGHT_NEWS = 2, 9
# However busy the learner is, each campaign's news is fitted once in a round of this length.
_ROUND_SECONDS = 8
# A campaign is folded about this often, or sooner while it has this many recent counts.
_FOLD_SECONDS, _BUSY_FOLD_SECONDS, _MOST_UNFOLDED = 30, 2, 2000
# Large tables take long however little they have gained, so their work is followed by a rest.
_REST_PER_SECOND_OF_WORK = 3
_SLOW_SECONDS = 0.5
_RETRY_SECONDS = 10


def fit_from_redis(redis: Connection, scope: Scope) -> Fit:
    campaign = scope.campaign
    [state] = read_for_fits(redis, [campaign], policy_of(campaign).reads)
    claims = state.tally.claims
    fit = fit_policy(scope, state.tally, state.now)
    keep_claims(redis, campaign, claims, state.tally.claims)
    return fit


def _give_back_memory() -> None:
    """glibc would keep what large tables have taken, while the worker may need it for a repair."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class _Job:
    """A campaign's folds, or its fits. Times are those of `time.monotonic`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.began_at = self.rests_until = -math.inf
        self.seconds = 0.0
        """Of the processor, for the last one."""
        self.trouble = ""

    def run(self, work: Callable[[], None]) -> None:
        self.began_at, computed = time.monotonic(), time.thread_time()
        try:
            work()
            self.trouble = ""
        except UnavailableError:
            raise
        except Exception as error:
            self.trouble = f"the {self.name} failed with {type(error).__name__}: {error}"
            log.debug("A %s failed", self.name, exc_info=True)
        self.seconds = time.thread_time() - computed
        if self.seconds > _SLOW_SECONDS:
            _give_back_memory()
        rest = _REST_PER_SECOND_OF_WORK * self.seconds + _RETRY_SECONDS * bool(self.trouble)
        self.rests_until = time.monotonic() + rest


class Pupil:
    """`turn` says how far into each round it is fitted, from 0 to 1."""

    def __init__(self, redis: Connection, name: str, turn: float = 0) -> None:
        self.name = name
        self.pulse = Pulse()
        """The latest, which the learner sets."""
        self._redis, self._turn = redis, turn
        self._campaign: Campaign | None = None
        self._folds, self._fits = _Job("fold"), _Job("fit")
        self._fold_at = math.inf
        self._has_backlog = False
        self._scope: Scope | None = None
        self._planned = Pulse()
        """The pulse as of the latest plan."""
        self._published_trouble: str | None = None

    @property
    def is_slow(self) -> bool:
        return max(self._folds.seconds, self.pulse.plan_ms / 1000) > _SLOW_SECONDS

    @property
    def fitted_at(self) -> float:
        return self._fits.began_at

    def attend(self, idleness: float) -> bool:
        """Does what its pulse calls for, and says whether there was anything to do."""
        if version_tag(self._campaign) != self.pulse.version:
            self._campaign = Definitions(self._redis).get(self.name)
        if not (campaign := self._campaign):
            return False
        if folds := self._is_fold_due():
            self._folds.run(lambda: self._fold(campaign))
        running = campaign.at(self.pulse.now)
        if fits := needs_plans(running) and self._is_fit_due(running, idleness):
            self._fits.run(lambda: self._fit(running))
        trouble = self._folds.trouble or (self._fits.trouble if needs_plans(running) else "")
        if trouble != self._published_trouble:
            if trouble:
                log.error("The campaign %r is not learning: %s", self.name, trouble)
            publish_trouble(self._redis, campaign, trouble)
            self._published_trouble = trouble
        return folds or fits

    def _is_fold_due(self) -> bool:
        now, folds = time.monotonic(), self._folds
        if not self.pulse.unfolded:
            return False
        if self._fold_at == math.inf:
            # The jitter keeps campaigns that began together from all being folded together.
            self._fold_at = now + _FOLD_SECONDS * random.uniform(0.5, 1.5)
        is_busy = (
            self.pulse.unfolded >= _MOST_UNFOLDED and now > folds.began_at + _BUSY_FOLD_SECONDS
        )
        return self._has_backlog or (now >= folds.rests_until and (is_busy or now >= self._fold_at))

    def _fold(self, campaign: Campaign) -> None:
        self._has_backlog = False
        self._has_backlog, self._fold_at = compact(self._redis, campaign), math.inf

    def _is_fit_due(self, running: Campaign, idleness: float) -> bool:
        now, pulse, planned = time.monotonic(), self.pulse, self._planned
        if now < self._fits.rests_until:
            return False
        if not self._is_planned_for(running) or self._fits.trouble:
            return True
        if (pulse.written_at, pulse.events) == (planned.written_at, planned.events):
            return False
        is_large = abs(pulse.events - planned.events) > _LARGE_NEWS * planned.events
        needed = _IDLENESS_FOR_LARGE_NEWS if is_large else _IDLENESS_FOR_SLIGHT_NEWS
        return idleness >= needed or self._round_at(now) > self._round_at(self.fitted_at)

    def _round_at(self, seconds: float) -> int:
        return math.floor(seconds / _ROUND_SECONDS - self._turn)

    def _is_planned_for(self, running: Campaign) -> bool:
        """A flight that starts or ends changes the active ads, and not the version."""
        last = self._scope and self._scope.campaign
        return bool(last and last.version == running.version and last.active == running.active)

    def _fit(self, running: Campaign) -> None:
        scope = self._scope if self._scope and self._is_planned_for(running) else Scope.of(running)
        began = time.thread_time()
        plan = fit_from_redis(self._redis, scope)
        assert isinstance(plan, Plan)
        publish_plan(self._redis, running, plan, time.thread_time() - began)
        self._scope, self._planned = scope, self.pulse
