"""Drawing ads by a policy's chances.

Pausing, eligibility, the holdout, minimum shares, slots and users are applied here, and the logged
probability is the very number that the draw used. So it is true under every policy.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, compress, cycle, repeat
from operator import not_
from typing import NamedTuple

import numpy as np

from schemas.campaign import SEGMENT, Campaign
from worker.core.chances import Chances, Fit, Scope, even_split
from worker.core.context import Values, Viewer
from worker.core.draws import Drawer, as_stored
from worker.core.model import AGREED, NO_ARM, UNIT_WEIGHT, Proposals
from worker.core.shares import at_least, min_shares
from worker.core.table import Mask
from worker.core.users import Lottery, Users

# From this many impressions, NumPy draws them quicker than a loop does.
_FEWEST_FOR_NUMPY = 32
_DRAWN_AHEAD = 64
# A draw takes several arrays of impressions × arms, so more than this are drawn in parts.
_MOST_CHANCES = 250_000


class _Row(NamedTuple):
    """One viewer's chances. Plain arrays are small, and quick to read one number from."""

    probabilities: "array[float]"
    cumulative: "array[float]"
    weights: "array[int]"


def _rows(chances: Chances) -> list[_Row]:
    probabilities = np.atleast_2d(chances.probabilities)
    running = probabilities.cumsum(axis=1)
    weights = np.full(running.shape, UNIT_WEIGHT) if chances.weights is None else chances.weights
    tables = as_stored(probabilities), running / running[:, -1:], weights.astype(np.uint16)
    return [
        _Row(array("d", p.tobytes()), array("d", c.tobytes()), array("H", w.tobytes()))
        for p, c, w in zip(*tables, strict=True)
    ]


class _InUse(NamedTuple):
    fit: Fit
    rows: dict[Viewer, _Row]
    """For impressions that may get any active arm, where there are few kinds of viewer."""
    other_row: _Row | None
    """For any other viewer. None if the fit has to be asked each time."""
    is_reusable: bool = True
    """False if the fit changes as it answers."""


class Sampler:
    """For one campaign as it runs at some time, which `Campaign.at` gives.

    One thread may propose while another gives it a new fit.
    """

    def __init__(self, campaign: Campaign, rng: np.random.Generator) -> None:
        self.scope = Scope.of(campaign)
        self.proposed = 0
        """How many impressions it has been asked about."""
        self._arms: list[int] = self.scope.active.tolist()
        self._columns = {campaign.arms[arm]: column for column, arm in enumerate(self._arms)}
        self._all_eligible: Mask = np.ones(len(self._arms), bool)
        self._holdout_below = campaign.holdout * 2**32
        self.campaign, self._rng = campaign, rng
        self._floors = min_shares(campaign)
        self._even_split = self._with_min_shares(even_split)
        # Each call into NumPy lets another thread take the interpreter, so draws are made ahead.
        self._draws = chain.from_iterable(iter(lambda: rng.random(_DRAWN_AHEAD).tolist(), None))
        self._in_use = _InUse(self._even_split, {}, None)
        if self._arms:
            [self._even] = _rows(self._even_split(self._all_eligible, ()))
            self._in_use = _InUse(self._even_split, {}, self._even)

    @cached_property
    def _lottery(self) -> Lottery:
        return Lottery(self.campaign, self._rng)

    def _with_min_shares(self, fit: Fit) -> Fit:
        # Holding the sampler itself would make a cycle, which only a garbage collection frees.
        floors = self._floors

        def chances(eligible: Mask, viewers: Sequence[Viewer]) -> Chances:
            probabilities, weights = fit(eligible, viewers)
            return Chances(at_least(probabilities, floors * eligible), weights)

        return chances if floors.any() else fit

    def use(self, fit: Fit, values: Values | None = None) -> None:
        """With `values`, those of the fit's tally, it works out ahead all the chances that it can.

        Leave them out if the fit changes as it answers.
        """
        rows: dict[Viewer, _Row] = {}
        fit, other_row = self._with_min_shares(fit), None
        if values is not None:
            names = self.scope.attributes.names
            segments = [(label,) for name, label in values.names if (name,) == names == (SEGMENT,)]
            chances = fit(self._all_eligible, [(None,) * len(names), *segments])
            if chances.probabilities.ndim == 1 or names == (SEGMENT,):
                other_row, *by_segment = _rows(chances)
                rows = dict(zip(segments, by_segment, strict=False))
        self._in_use = _InUse(fit, rows, other_row, values is not None)

    def propose(
        self,
        digests: Sequence[bytes],
        eligible_arms: Sequence[list[str] | None],
        viewers: Sequence[Viewer],
        user_ids: Sequence[str | None] = (),
        slots: Sequence[int | None] = (),
    ) -> Proposals:
        count, below = len(digests), self._holdout_below
        if count * len(self._arms) > _MOST_CHANCES:
            one, other = (
                self.propose(digests[s], eligible_arms[s], viewers[s], user_ids[s], slots[s])
                for s in (slice(count // 2), slice(count // 2, None))
            )
            return Proposals._make([*a, *b] for a, b in zip(one, other, strict=True))
        self.proposed += count
        # A hash decides the holdout, and not a draw, so an even split is its whole chance.
        holdouts = [int.from_bytes(d[:4]) < below for d in digests] if below else [False] * count
        users = self._lottery.users(user_ids) if any(user_ids) else None
        if users and below:
            holdouts = np.where(users.cohorts, users.holdout_ranks < below, holdouts).tolist()
        if eligible_arms.count(None) < count:
            return self.draw(self._eligible(eligible_arms), viewers, holdouts, users, slots)
        if not self._arms or (any(slots) and max(filter(None, slots)) > 1):
            return self.draw(self._all_eligible, viewers, holdouts, users, slots)
        _, rows, other_row, _ = self._in_use
        if not other_row and count >= _FEWEST_FOR_NUMPY:
            return self.draw(self._all_eligible, viewers, holdouts, users)
        no_rivals = [NO_ARM] * count
        rest = users.cohorts.tolist() if users else [0] * count, [()] * count
        if other_row and count >= _FEWEST_FOR_NUMPY and not (rows or below or users):
            columns = np.frombuffer(other_row.cumulative).searchsorted(
                self._rng.random(count), side="right"
            )
            arms = self.scope.active[columns].tolist()
            probabilities = np.frombuffer(other_row.probabilities)[columns].tolist()
            weights = np.frombuffer(other_row.weights, np.uint16)[columns].tolist()
            return Proposals(arms, probabilities, holdouts, no_rivals, weights, *rest)

        asked = list(compress(viewers, map(not_, holdouts))) if below else viewers
        found = self._rows_for(asked)
        ready = [self._even if held else next(found) for held in holdouts]
        if users:
            chances = np.frombuffer(b"".join([row.probabilities for row in ready]))
            drawn = users.winners(chances.reshape(count, -1), slot=0).tolist()
        else:
            drawn = map(bisect_right, [row.cumulative for row in ready], self._draws)
        arms, probabilities, weights = [], [], []
        for row, column in zip(ready, drawn):  # noqa: B905
            arms.append(self._arms[column])
            probabilities.append(row.probabilities[column])
            weights.append(row.weights[column])
        proposals = Proposals(arms, probabilities, holdouts, no_rivals, weights, *rest)
        return self._with_agreement(proposals, viewers)

    def draw(
        self,
        eligible: Mask,
        viewers: Sequence[Viewer],
        holdouts: list[bool],
        users: Users | None = None,
        slots: Sequence[int | None] = (),
    ) -> Proposals:
        """`eligible` has a column for each active arm, and one row or a row for each impression."""
        fit, rows, other_row, _ = self._in_use
        ignores_viewers = bool(other_row and not rows)
        drawer = Drawer(self.scope.active, fit, self._even_split, ignores_viewers, self._rng)
        return self._with_agreement(drawer.draw(eligible, viewers, holdouts, users, slots), viewers)

    def _rows_for(self, viewers: Sequence[Viewer]) -> Iterator[_Row]:
        """The policy's chances for impressions that may get any active arm."""
        fit, rows, other_row, _ = self._in_use
        if other_row:
            return map(rows.get, viewers, repeat(other_row))
        return cycle(_rows(fit(self._all_eligible, viewers)) if viewers else ())

    def _with_agreement(self, proposals: Proposals, viewers: Sequence[Viewer]) -> Proposals:
        """Marks the holdout's open impressions for which the policy draws the same first ad.

        Those are a random sample of the policy's own shows, which makes the lift more precise.
        """
        if not (self._in_use.is_reusable and any(proposals.holdouts)):
            return proposals
        holdouts = list(proposals.holdouts)
        held = [n for n in compress(range(len(viewers)), holdouts) if proposals.rivals[n] == NO_ARM]
        found, even = self._rows_for([viewers[n] for n in held]), self._even.probabilities
        # An ad with a minimum share comes up more often, and must not be marked more often for it.
        lowest = min(even)
        for n, row, draw in zip(held, found, self._draws):  # noqa: B905
            column = bisect_left(self._arms, proposals.arms[n])
            if draw * even[column] < row.probabilities[column] * lowest:
                holdouts[n] = AGREED
        return proposals._replace(holdouts=holdouts)

    def _eligible(self, eligible_arms: Sequence[list[str] | None]) -> Mask:
        active = len(self._arms)
        # The extra column takes the names that are paused, or that the campaign lacks.
        table = np.zeros((len(eligible_arms), active + 1), bool)
        named = [names or () for names in eligible_arms]
        rows = np.arange(len(named)).repeat(list(map(len, named)))
        columns = map(self._columns.get, chain.from_iterable(named), repeat(active))
        table[rows, np.fromiter(columns, np.intp, len(rows))] = True
        table[[names is None for names in eligible_arms]] = True
        return table[:, :active]
