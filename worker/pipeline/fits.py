"""The cache of fits: which campaigns get a new one before a batch, and which keep theirs."""

import math
import time
from collections.abc import Callable, Sequence

from schemas.campaign import Campaign
from worker.core.sampler import Sampler
from worker.core.state import State
from worker.core.tally import Part
from worker.policies import POLICIES

# Fitting may take this share of the worker's time. With a few campaigns that means a new fit for
# most batches; with hundreds, the oldest fits go first.
_FIT_SHARE = 0.05
# Unused time is saved up to the first limit, or up to the second after a single long gap.
_BURST_SECONDS, _LONGEST_BURST_SECONDS = 0.01, 0.1
# Without a limit, the first fits of many campaigns would have to be paid off before any other.
_LARGEST_DEBT_SECONDS = 0.25
_OLDEST_FIT_SECONDS = 30

ReadStates = Callable[[Sequence[Campaign], Sequence[Part]], Sequence[State]]


class Fitted:
    """A campaign's sampler, and the age of the fit that it draws by."""

    def __init__(self, campaign: Campaign, sampler: Sampler) -> None:
        self.campaign = campaign
        self.sampler = sampler
        self.policy = POLICIES[campaign.policy]
        self.fitted_at = -math.inf


class Fits:
    def __init__(
        self, read: ReadStates, reuse: bool = True, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._read = read
        self._clock = clock
        self._oldest_fit = _OLDEST_FIT_SECONDS if reuse else 0
        self._credit = _BURST_SECONDS
        self._counted_at = clock()

    def refresh(self, wanted: Sequence[Fitted]) -> None:
        now = self._clock()
        earned, self._counted_at = (now - self._counted_at) * _FIT_SHARE, now
        most = max(_BURST_SECONDS, min(earned, _LONGEST_BURST_SECONDS))
        self._credit = min(self._credit + earned, most)

        self._refit([each for each in wanted if not each.policy.reusable])
        reusable = (each for each in wanted if each.policy.reusable)
        for each in sorted(reusable, key=lambda each: each.fitted_at):
            if self._credit <= 0 and now - each.fitted_at < self._oldest_fit:
                break
            began, computed = self._clock(), time.thread_time()
            self._refit([each])
            # A fit is charged at most twice its CPU time. Otherwise one stall of Redis or of the
            # machine would use up the time for many fits.
            cost = min(self._clock() - began, 2 * (time.thread_time() - computed))
            self._credit = max(self._credit - cost, -_LARGEST_DEBT_SECONDS)

    def _refit(self, due: Sequence[Fitted]) -> None:
        if due:
            parts = list({part for each in due for part in each.policy.reads})
            states = self._read([each.campaign for each in due], parts)
            for each, state in zip(due, states, strict=True):
                each.policy.refit(each.sampler, state.tally, state.now)
                each.fitted_at = self._clock()
