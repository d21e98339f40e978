"""The worker's own policies, sampler, counting rules and tally, with as little else as possible."""

import math
from collections.abc import Iterable, Sequence
from itertools import compress, repeat
from typing import Any

import numpy as np

from adbandit.simulator.traffic import Tick
from schemas.campaign import Campaign
from schemas.flights import unchanged_around
from schemas.money import MILLIONTHS
from worker.core import rules
from worker.core.changes import Changes
from worker.core.context import Waiting
from worker.core.feedback import apply_feedback
from worker.core.model import DIGEST_BYTES, NO_ARM, Decision, Feedback, Impression, Reaction, Show
from worker.core.sampler import Sampler
from worker.core.table import Ints
from worker.core.tally import Tally
from worker.policies import fit_policy

# A policy that reads only the totals never folds, and its recent rows would fill the memory.
_MOST_UNFOLDED = 100
_CLICKED = (Reaction(delay_bin=0),)


class SimulatedWorker:
    """Like `Bandit`, but it keeps a decision only if it will be clicked, which is far quicker.

    Each clicked slot is kept as a decision of its own, which counts the same. Times are
    milliseconds since the start. Without `segmented`, it is told no segment and no context.
    """

    def __init__(self, campaign: Campaign, rng: np.random.Generator, segmented: bool) -> None:
        self.campaign, self.tally = campaign, Tally(campaign.arms)
        self._rng, self._segmented = rng, segmented
        self._waiting, self._runs_until = Waiting(), -math.inf
        self.shown: list[Show | None] = []
        """For each slot of each impression of the latest tick. None if it was not counted."""

    def show(self, tick: Tick, now: int, logged: Ints | None = None) -> Ints:
        """With the ads that a log has for these rows, only choices that agree with them count."""
        self._follow_flights(now)
        sampler, tally = self._sampler, self.tally
        tally.read_to = now
        if len(tally.recent) > _MOST_UNFOLDED:
            tally.fold(now // 1000)
        sampler.use(fit_policy(sampler.scope, tally, now))
        impressions = self._impressions(tick)
        proposals = sampler.propose(impressions)
        arms = np.full((len(proposals), tick.slots), NO_ARM)
        for slot in range(tick.slots):
            arms[:, slot] = [p.picks[slot].arm if slot < p.slots else NO_ARM for p in proposals]
        if logged is not None:
            agrees = (arms[:, 0] == logged).tolist()
            impressions, proposals = (
                [*compress(impressions, agrees)],
                [*compress(proposals, agrees)],
            )

        memory, times = rules.Memory({}, {}, tally.values, {}), [i.appended for i in impressions]
        update = rules.decide(
            sampler.campaign, memory, impressions, proposals, self._waiting.counts, times
        )
        self._waiting.note(update.uncounted)
        tally.values = update.values
        tally.add(update.changes)
        self.shown = [None] * arms.size
        for decision in update.decisions.values():
            first = decision.offset * tick.slots
            self.shown[first : first + len(decision.shows)] = decision.shows
        return arms.ravel()

    def remember(self, rows: list[int]) -> list[Show]:
        return [show for row in rows if (show := self.shown[row])]

    def click(self, clicks: Iterable[tuple[Show, int, int]]) -> None:
        changes = Changes()
        for show, happened, arrived in clicks:
            click = Feedback(b"", 0, 0, arrived, "click", happened, arrived)
            apply_feedback(Decision((show,), 0, 0), click, changes)
        self.tally.add(changes)

    def convert(self, conversions: Iterable[tuple[tuple[Show, float], int, int]]) -> None:
        changes = Changes()
        for (show, value), happened, arrived in conversions:
            amount = round(value * MILLIONTHS)
            order = Feedback(b"", 0, 0, arrived, "conversion", happened, arrived, value=amount)
            apply_feedback(Decision((show,), 0, 0, _CLICKED), order, changes)
        self.tally.add(changes)

    def tally_at(self, now: int) -> Tally:
        """Folded, with all feedback before `now` read. Its counts go on changing with the run."""
        self.tally.read_to = now
        self.tally.fold(now // 1000)
        return self.tally

    def _follow_flights(self, now: int) -> None:
        if now >= self._runs_until:
            self._sampler = Sampler(self.campaign.at(now), self._rng)
            _, self._runs_until = unchanged_around(self.campaign.flights.values(), now)

    def _impressions(self, tick: Tick) -> list[Impression]:
        """Each one's offset is its row."""
        count, times = len(tick.times), tick.times.tolist()
        digests = np.frombuffer(self._rng.bytes(count * DIGEST_BYTES), f"V{DIGEST_BYTES}").tolist()
        eligible: Iterable[list[str] | None] = repeat(None)
        if not tick.eligible[:, self._sampler.scope.active].all():
            named = [list(compress(self.campaign.arms, row)) for row in tick.eligible.tolist()]
            eligible = named * count if len(named) == 1 else named
        segments = tick.segments if self._segmented else repeat(None)
        sources = repeat(""), digests, repeat(0), range(count), times, times
        viewers = segments, self._contexts(tick), tick.users or repeat(None)
        return list(map(Impression, *sources, eligible, *viewers, repeat(tick.slots)))

    def _contexts(self, tick: Tick) -> Sequence[dict[str, Any] | None]:
        if not (self._segmented and tick.context):
            return [None] * len(tick.times)
        # A category is sent as text, which is quicker to read than a number is.
        bins = self._sampler.scope.attributes.bins
        columns = [
            values.tolist() if name in bins else list(map(str, values.tolist()))
            for name, values in tick.context.items()
        ]
        return [dict(zip(tick.context, row)) for row in zip(*columns)]  # noqa: B905
