"""The worker's own policies, sampler, counting rules and tally, with as little else as possible."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from adbandit.simulator.traffic import Tick
from schemas.campaign import Campaign
from worker.core import rules
from worker.core.context import Viewer, Waiting
from worker.core.feedback import apply_feedback
from worker.core.model import NO_ARM, Decision, Feedback, Proposals, Show, new_show
from worker.core.sampler import Sampler
from worker.core.table import Ints, Mask
from worker.core.tally import Changes, Tally
from worker.policies import POLICIES

# A policy that reads only the totals never folds, and its recent rows would fill the memory.
_MOST_UNFOLDED = 100


class Worker:
    """Like `Bandit`, but it keeps a decision only if it will be clicked, which is far quicker.

    Times are milliseconds since the start. Without `segmented`, it is told nothing of the viewers.
    """

    def __init__(self, campaign: Campaign, rng: np.random.Generator, segmented: bool) -> None:
        self.campaign, self.tally = campaign, Tally(campaign.arms)
        self._rng, self._segmented = rng, segmented
        self._sampler, self._waiting = Sampler(campaign, rng), Waiting()
        self._shown: tuple[Any, ...] = ()
        """The latest tick's choices by column, and last their times."""

    def show(self, tick: Tick, now: int) -> Ints:
        self._run_only(tick.running)
        self.tally.read_to = now
        if len(self.tally.recent) > _MOST_UNFOLDED:
            self.tally.fold(now // 1000)
        POLICIES[self.campaign.policy].refit(self._sampler, self.tally, now)
        viewers = self._viewers(tick)
        proposals = self._propose(tick.eligible[:, tick.running], viewers)

        update = rules.Update(self.tally.values)
        contexts = rules.place_values(self.campaign, update, viewers, self._waiting.counts)
        contexts = list(islice(contexts, len(viewers)))
        self._waiting.note(update.unplaced)
        self._shown = (*proposals, contexts, tick.times)
        # A tally goes by the second, so equal shows within one are counted together.
        seconds = (tick.times // 1000 * 1000).tolist()
        alike = Counter(zip(*proposals, contexts, seconds, strict=True))
        for show, times in zip(self._shows(alike), alike.values(), strict=True):
            rules.count_shows(update.changes, [show], times)
        self.tally.values = update.values
        self.tally.add(update.changes)
        return np.fromiter(proposals.arms, np.int64, len(viewers))

    def remember(self, rows: list[int]) -> list[Show]:
        *choices, times = self._shown
        picked = ([column[row] for row in rows] for column in choices)
        return self._shows(zip(*picked, [int(times[row]) for row in rows], strict=True))

    def click(self, clicks: Iterable[tuple[Show, int, int]]) -> None:
        changes = Changes()
        for show, happened, arrived in clicks:
            click = Feedback(b"", 0, 0, arrived, "click", happened, arrived)
            apply_feedback(Decision((show,), 0, 0), click, changes)
        self.tally.add(changes)

    def tally_at(self, now: int) -> Tally:
        """Folded, with all feedback before `now` read. Its counts go on changing with the run."""
        self.tally.read_to = now
        self.tally.fold(now // 1000)
        return self.tally

    def _run_only(self, running: Mask) -> None:
        paused = [self.campaign.arms[arm] for arm in np.flatnonzero(~running).tolist()]
        if paused != self.campaign.paused:
            self.campaign = self.campaign.revised(paused=paused)
            self._sampler = Sampler(self.campaign, self._rng)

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

    def _propose(self, eligible: Mask, viewers: list[Viewer]) -> Proposals:
        count, holdout, unrestricted = len(viewers), self.campaign.holdout, eligible.all()
        if unrestricted and not holdout:
            return self._sampler.propose([b""] * count, [None] * count, viewers)
        table = (
            eligible[0] if unrestricted else np.broadcast_to(eligible, (count, eligible.shape[1]))
        )
        return self._sampler.draw(table, viewers, (self._rng.random(count) < holdout).tolist())

    def _shows(self, choices: Iterable[tuple[Any, ...]]) -> list[Show]:
        """Each choice is the fields of a proposal, then a context and a time."""
        policy, window, lineup = self.campaign.policy, self.campaign.window, self.campaign.lineup
        shows = []
        for arm, chance, held, rival, weight, _, _, context, at in choices:
            choice = arm, chance, held, rival, weight, context, policy
            rest = False, False, at, window, at, lineup if rival == NO_ARM else 0, 0, 0, 0
            shows.append(new_show(choice + rest))
        return shows
