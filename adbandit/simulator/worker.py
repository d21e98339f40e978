"""The worker's own policies, sampler, counting rules and tally, with as little else as possible."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress, islice
from typing import Any

import numpy as np

from adbandit.simulator.traffic import Tick
from schemas.campaign import Campaign
from schemas.flights import unchanged_around
from schemas.money import MILLIONTHS
from worker.core import rules
from worker.core.changes import Changes
from worker.core.context import Viewer, Waiting
from worker.core.feedback import apply_feedback
from worker.core.model import HELD, NO_ARM, Decision, Feedback, Proposals, Reaction, Show, new_show
from worker.core.sampler import Sampler
from worker.core.table import Ints
from worker.core.tally import Tally
from worker.policies import policy_of

# A policy that reads only the totals never folds, and its recent rows would fill the memory.
_MOST_UNFOLDED = 100
_CLICKED = (Reaction(delay_bin=0),)


class SimulatedWorker:
    """Like `Bandit`, but it keeps a decision only if it will be clicked, which is far quicker.

    Each slot is a decision of its own, which counts the same. Times are milliseconds since the
    start. Without `segmented`, it is told no segment and no context.
    """

    def __init__(self, campaign: Campaign, rng: np.random.Generator, segmented: bool) -> None:
        self.campaign, self.tally = campaign, Tally(campaign.arms)
        self._rng, self._segmented = rng, segmented
        self._waiting, self._runs_until = Waiting(), -math.inf
        self.shown: tuple[Any, ...] = ()
        """The latest tick's choices by column, and last their times."""

    def show(self, tick: Tick, now: int, logged: Ints | None = None) -> Ints:
        """With the ads that a log has for these rows, only choices that agree with them count."""
        self._follow_flights(now)
        self.tally.read_to = now
        if len(self.tally.recent) > _MOST_UNFOLDED:
            self.tally.fold(now // 1000)
        policy_of(self.campaign).refit(self._sampler, self.tally, now)
        viewers = self._viewers(tick)
        proposals = self._propose(tick, viewers)

        update = rules.Update(self.tally.values)
        contexts = rules.place_values(self.campaign, update, viewers, self._waiting.counts)
        self._waiting.note(update.unplaced)
        choices = _by_show(proposals, list(islice(contexts, len(viewers))), tick.slots)
        times = tick.times.repeat(tick.slots)
        self.shown = (*choices, times)
        # A tally goes by the second, so equal shows within one are counted together.
        arms = np.fromiter(choices[0], np.int64, len(times))
        shows = zip(*choices, (times // 1000 * 1000).tolist(), strict=True)
        alike = Counter(shows if logged is None else compress(shows, arms == logged))
        for show, count in zip(self._shows(alike), alike.values(), strict=True):
            if show.arm != NO_ARM or show.slot <= 1:
                rules.count_shows(update.changes, [show], count)
        self.tally.values = update.values
        self.tally.add(update.changes)
        return arms

    def remember(self, rows: list[int]) -> list[Show]:
        *choices, times = self.shown
        picked = ([column[row] for row in rows] for column in choices)
        return self._shows(zip(*picked, times[rows].tolist(), strict=True))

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
            self._running = self.campaign.at(now)
            self._sampler = Sampler(self._running, self._rng)
            _, self._runs_until = unchanged_around(self.campaign.flights.values(), now)

    def _viewers(self, tick: Tick) -> list[Viewer]:
        attributes, count = self._sampler.scope.attributes, len(tick.times)
        if not self._segmented or not (tick.context or any(tick.segments)):
            return [(None,) * len(attributes.names)] * count
        # A category is sent as text, which is quicker to read than a number is.
        columns = [
            values.tolist() if name in attributes.bins else list(map(str, values.tolist()))
            for name, values in tick.context.items()
        ]
        contexts = [dict(zip(tick.context, row)) for row in zip(*columns)]  # noqa: B905
        return attributes.viewers(tick.segments, contexts or [{}] * count)

    def _propose(self, tick: Tick, viewers: list[Viewer]) -> Proposals:
        eligible = tick.eligible[:, self._sampler.scope.active]
        count, holdout, unrestricted = len(viewers), self.campaign.holdout, eligible.all()
        table = np.broadcast_to(eligible, (count, eligible.shape[1]))
        slots = [tick.slots] * count if tick.slots > 1 else []
        if tick.users:
            # Only `propose` reads user ids, and it takes eligible ads by name.
            names = [self.campaign.arms[arm] for arm in self._running.active]
            named = [None if unrestricted else list(compress(names, row)) for row in table.tolist()]
            digests = self._rng.integers(2**32, size=count, dtype=np.uint32).view("V4").tolist()
            return self._sampler.propose(digests, named, viewers, tick.users, slots)
        if unrestricted and not holdout:
            return self._sampler.propose([b""] * count, [None] * count, viewers, (), slots)
        holdouts = (self._rng.random(count) < holdout).tolist()
        return self._sampler.draw(
            table[0] if unrestricted else table, viewers, holdouts, None, slots
        )

    def _shows(self, choices: Iterable[tuple[Any, ...]]) -> list[Show]:
        """Each choice has the columns of `_by_show`, and then a time."""
        policy, window, lineup = self.campaign.policy, self.campaign.window, self._running.lineup
        conversion_ms, shows = self.campaign.conversion_ms, []
        for arm, chance, rival, weight, held, cohort, context, slot, at in choices:
            held = held if slot <= 1 else min(held, HELD)
            choice = arm, chance, held, rival, weight, context, policy, False, False
            rest = at, window, at, lineup if rival == NO_ARM else 0, slot, cohort, conversion_ms
            shows.append(new_show((*choice, *rest, slot > 0)))
        return shows


def _by_show(
    proposals: Proposals, contexts: list[tuple[int, ...]], slots: int
) -> tuple[Sequence[Any], ...]:
    """Columns with an entry for each slot of each impression: its pick, its viewer and its slot."""
    arms, chances, holdouts, rivals, weights, cohorts, later_slots = proposals
    first, viewer = (arms, chances, rivals, weights), (holdouts, cohorts, contexts)
    if slots == 1:
        return *first, *viewer, [0] * len(arms)
    picks = zip(zip(*first, strict=True), later_slots, strict=True)
    return (
        *zip(*(pick for own, later in picks for pick in (own, *later)), strict=True),
        *([each for each in column for _ in range(slots)] for column in viewer),
        [*range(1, slots + 1)] * len(arms),
    )
