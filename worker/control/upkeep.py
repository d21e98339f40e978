"""Keeping each campaign small: old decisions are forgotten, and recent counts are folded."""

import random
import threading
import time
from collections.abc import Sequence

from schemas.campaign import Campaign, Offsets
from worker.core.model import Watermarks
from worker.store.connection import Connection
from worker.store.decisions import forget_some
from worker.store.folds import compact

# The work goes in slices with pauses, so that no batch waits long for Redis or the interpreter.
_CAMPAIGNS_PER_SLICE, _PAUSE_SECONDS = 10, 0.002
# A campaign is folded about this often, or sooner once it has this many recent counts.
_FOLD_SECONDS, _MOST_UNFOLDED = 30, 2000
_TURN_SECONDS = 5
# Large tables are rewritten however little they gain, so their folds get only a share of the time.
_SLOW_FOLD_SECONDS, _SHARE_FOR_SLOW_FOLDS = 1, 0.25


class Upkeep:
    def __init__(self, redis: Connection, closed: threading.Event) -> None:
        self._redis = redis
        self._closed = closed
        self._fold_at: dict[str, float] = {}
        self._rests_until: dict[str, float] = {}
        self._busy: dict[str, Campaign] = {}
        """Those that had many recent counts at the last run."""

    def run(
        self, campaigns: Sequence[Campaign], checkpoint: Offsets, read_to: Watermarks, fold: bool
    ) -> list[Campaign]:
        """Takes all campaigns. Returns those that are fenced, and so need a repair."""
        for deleted in self._fold_at.keys() - {campaign.name for campaign in campaigns}:
            del self._fold_at[deleted]
            self._rests_until.pop(deleted, None)
        self._busy = {}
        left, fenced = list(campaigns), []
        while left and not self._closed.wait(_PAUSE_SECONDS if len(left) > 1 else 0):
            some, left = left[:_CAMPAIGNS_PER_SLICE], left[_CAMPAIGNS_PER_SLICE:]
            results = forget_some(self._redis, some, checkpoint, read_to)
            for campaign, result in zip(some, results, strict=True):
                if result.fenced:
                    fenced.append(campaign)
                elif result.more_to_forget:
                    left.append(campaign)
                elif result.unfolded and fold:
                    self._fold_if_due(campaign, result.unfolded)
        return fenced

    def fold_busy(self) -> None:
        """With many campaigns, runs are far apart, and a busy one's counts must not pile up."""
        for campaign in self._busy.values():
            if not self._closed.wait(_PAUSE_SECONDS):
                self._fold(campaign)

    def _fold(self, campaign: Campaign) -> None:
        """A backlog takes several folds. Other campaigns wait for them only so long."""
        if (began := time.monotonic()) < self._rests_until.get(campaign.name, 0):
            return
        while compact(self._redis, campaign):
            if self._closed.wait(_PAUSE_SECONDS) or time.monotonic() > began + _TURN_SECONDS:
                return
        if (took := time.monotonic() - began) > _SLOW_FOLD_SECONDS:
            self._rests_until[campaign.name] = began + took / _SHARE_FOR_SLOW_FOLDS

    def _fold_if_due(self, campaign: Campaign, unfolded: int) -> None:
        if unfolded >= _MOST_UNFOLDED:
            self._busy[campaign.name] = campaign
        now = time.monotonic()
        # The jitter keeps campaigns that began together from all being folded together.
        later = now + _FOLD_SECONDS * random.uniform(0.5, 1.5)
        if unfolded >= _MOST_UNFOLDED or now >= self._fold_at.setdefault(campaign.name, later):
            self._fold_at[campaign.name] = later
            self._fold(campaign)
            self._closed.wait(_PAUSE_SECONDS)
