"""Keeping each campaign's fit up to date, in a thread of its own, so that no decision waits."""

import heapq
import math
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

from schemas.campaign import Campaign
from schemas.errors import UnavailableError
from worker.core.claims import KeepClaims, keep_nothing
from worker.core.sampler import Sampler
from worker.core.state import State
from worker.core.tally import Part, Tally
from worker.pipeline.pace import Pace
from worker.policies import policy_of

# The thread's share of a core. With a few campaigns that means a new fit after most batches. It
# takes the larger share for a first fit, and for one whose news is large or has waited long.
_SHARE, _SHARE_WHEN_BEHIND = 0.05, 0.1
_LARGE_NEWS, _LONG_WAIT_SECONDS = 0.01, 30
# This is saved up before a read, so that a small fit does not go out of date while it rests.
_SMALL_FIT_SECONDS = 0.003
# In each round, first fits and then refits get about this long. So while a new worker makes the
# first fits of many campaigns, the others go on learning.
_FIRST_FIT_SECONDS, _REFIT_SECONDS = 1.0, 0.3
# Clicks follow a campaign's last impression, and other workers count too. So a quiet campaign's
# totals are checked for news: soon at first, and then ever more seldom.
_SOONEST_CHECK_SECONDS, _LATEST_CHECK_SECONDS = 0.02, 30.0
_CHECKS_PER_TRIP = 20
# A fit that began with a batch would miss its decisions, and take the interpreter from it.
_HEAD_START_SECONDS = 0.002
_RETRY_SECONDS = 0.5

ReadStates = Callable[[Sequence[Campaign], Sequence[Part]], Sequence[State]]


class Fitted:
    """A campaign's sampler, and what has happened since the fit that it draws by."""

    def __init__(self, campaign: Campaign, sampler: Sampler) -> None:
        self.campaign = campaign
        self.sampler = sampler
        self.policy = policy_of(campaign)
        self.needs_fit = bool(self.policy.reads and len(sampler.scope.active))
        """Whether `refresh` has to give it one. If not, the thread does, or there is no choice."""
        self.has_stand_in = False
        self.wanted_at = self.fitted_at = self.checked_at = -math.inf
        self._proposed_at_fit = 0
        self._totals_at_fit = self._totals = [0]

    def note_fit(self, tally: Tally, began: float, proposed: int) -> None:
        self.fitted_at = self.checked_at = began
        self._proposed_at_fit = proposed
        self._totals_at_fit = self._totals = _totals(tally)

    def note_check(self, tally: Tally, now: float) -> None:
        self.checked_at, self._totals = now, _totals(tally)

    @property
    def has_news(self) -> bool:
        return (
            self.wanted_at > self.fitted_at
            or self.sampler.proposed > self._proposed_at_fit
            or self._totals != self._totals_at_fit
        )

    @property
    def news(self) -> float:
        """As a share of all that is known."""
        impressions = self.sampler.proposed - self._proposed_at_fit
        changes = [(impressions, self._totals_at_fit[0])]
        changes += ((abs(a - b), b) for a, b in zip(self._totals, self._totals_at_fit, strict=True))
        return max(change / (change + abs(known) + 1) for change, known in changes)

    def urgency(self, now: float) -> float:
        """Waiting adds to it, so that no campaign starves."""
        return math.sqrt(self.news) * (now - self.fitted_at)

    def is_behind(self, now: float) -> bool:
        waited = now - self.fitted_at
        return self.has_stand_in or waited > _LONG_WAIT_SECONDS or self.news > _LARGE_NEWS

    @property
    def check_at(self) -> float:
        wait = (self.checked_at - self.wanted_at) / 2
        return self.checked_at + min(max(wait, _SOONEST_CHECK_SECONDS), _LATEST_CHECK_SECONDS)


def _totals(tally: Tally) -> list[int]:
    return [per_arm.total() for per_arm in tally.totals.values()]


class Fits:
    """Without `reuse`, each batch gets new fits and no thread runs, so a seeded run repeats."""

    def __init__(
        self, read: ReadStates, reuse: bool = True, keep: KeepClaims = keep_nothing
    ) -> None:
        self._read, self._keep = read, keep
        self._reuse = reuse
        self._watched: weakref.WeakSet[Fitted] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._woken, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="fits", daemon=True)
        self._fatal: Exception | None = None

    def refresh(self, wanted: Sequence[Fitted]) -> None:
        """Call before each batch. It also raises whatever has ended the thread."""
        if self._fatal:
            raise self._fatal
        now = time.monotonic()
        for each in wanted:
            each.wanted_at = now
        if due := [each for each in wanted if each.needs_fit]:
            self._fit_now([each for each in due if not (self._reuse and each.policy.reusable)])
            self._start_watching([each for each in due if self._reuse and each.policy.reusable])
        if not self._woken.is_set():
            self._woken.set()

    def close(self) -> None:
        """A read that is under way is not waited for."""
        self._closed.set()
        self._woken.set()

    def _fit_now(self, due: Sequence[Fitted]) -> None:
        # Totals are small, and share a round trip. Tables are held for one campaign at a time.
        by_totals = [each for each in due if each.policy.reads == ("totals",)]
        others = ([each] for each in due if each.policy.reads != ("totals",))
        for some in filter(None, (by_totals, *others)):
            states = self._read([each.campaign for each in some], some[0].policy.reads)
            for each, state in zip(some, states, strict=True):
                self._fit(each, state)

    def _fit(self, each: Fitted, state: State, rest: Callable[[], None] | None = None) -> None:
        read = state.tally.claims
        each.policy.refit(each.sampler, state.tally, state.now, rest)
        self._keep(each.campaign, read, state.tally.claims)

    def _start_watching(self, new: Sequence[Fitted]) -> None:
        if not new:
            return
        now = time.monotonic()
        states = self._read([each.campaign for each in new], ["totals"])
        for each, state in zip(new, states, strict=True):
            sampler, policy = each.sampler, each.policy
            fit = (policy.stand_in or policy.fit)(state.tally, sampler.scope)
            sampler.use(fit, state.tally.values)
            each.note_fit(state.tally, now, sampler.proposed)
            each.needs_fit, each.has_stand_in = False, policy.stand_in is not None
        with self._lock:
            self._watched.update(new)
        if self._thread.ident is None:
            self._thread.start()

    def _run(self) -> None:
        pace = Pace(self._closed)
        while not self._closed.wait(_HEAD_START_SECONDS):
            self._woken.clear()
            try:
                idle_seconds = self._round(pace)
            except UnavailableError:
                # The batch loop reports the outage. The old fits serve meanwhile.
                self._closed.wait(_RETRY_SECONDS)
                continue
            except Exception as error:
                self._fatal = error
                return
            if not self._closed.is_set():
                self._woken.wait(idle_seconds)

    def _round(self, pace: Pace) -> float:
        """Does the most pressing work. Returns the seconds until there is more, batches aside."""
        with self._lock:
            watched = list(self._watched)
        now = time.monotonic()
        stand_ins, with_news, quiet = list[Fitted](), list[Fitted](), list[Fitted]()
        for each in watched:
            (stand_ins if each.has_stand_in else with_news if each.has_news else quiet).append(each)
        for due, seconds in ((stand_ins, _FIRST_FIT_SECONDS), (with_news, _REFIT_SECONDS)):
            until = time.monotonic() + seconds
            for each in sorted(due, key=partial(Fitted.urgency, now=now), reverse=True):
                self._refit(each, pace, _SHARE_WHEN_BEHIND if each.is_behind(now) else _SHARE)
                if time.monotonic() > until:
                    break

        next_check = min((each.check_at for each in quiet), default=now + _LATEST_CHECK_SECONDS)
        if next_check <= now and not self._closed.is_set():
            pace.rest(_SHARE)
            # Those that are nearly due go along, so that many campaigns share few round trips.
            self._check(heapq.nsmallest(_CHECKS_PER_TRIP, quiet, attrgetter("check_at")))
        return 0 if stand_ins or with_news else max(next_check - now, 0)

    def _refit(self, each: Fitted, pace: Pace, share: float) -> None:
        pace.rest(share, to_spare=_SMALL_FIT_SECONDS)
        if self._closed.is_set():
            return
        began, proposed = time.monotonic(), each.sampler.proposed
        [state] = self._read([each.campaign], each.policy.reads)
        self._fit(each, state, partial(pace.rest, share))
        each.note_fit(state.tally, began, proposed)
        each.has_stand_in = False

    def _check(self, quiet: Sequence[Fitted]) -> None:
        now = time.monotonic()
        states = self._read([each.campaign for each in quiet], ["totals"])
        for each, state in zip(quiet, states, strict=True):
            each.note_check(state.tally, now)
