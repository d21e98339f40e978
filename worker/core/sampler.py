"""Drawing ads by a policy's chances.

Pausing, eligibility, the holdout, minimum shares, slots and users are applied here, and the logged
probability is the very number that the draw used. So it is true under every policy.
"""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain, compress, cycle, repeat
from operator import not_
from typing import Any, NamedTuple, Self

import numpy as np

from schemas.campaign import SEGMENT, Campaign, Goal
from worker.core.context import Attributes, Values, Viewer
from worker.core.model import NO_ARM, UNIT_WEIGHT, Pick, Proposals
from worker.core.shares import at_least, min_shares
from worker.core.table import Floats, Ints, Mask
from worker.core.users import Lottery, Users

# From this many impressions, NumPy draws them quicker than a loop does.
_FEWEST_FOR_NUMPY = 32
_DRAWN_AHEAD = 64
_NO_PICK: Pick = NO_ARM, 0.0, NO_ARM, UNIT_WEIGHT


class Scope(NamedTuple):
    """What a policy is to choose among and by, in one version of a campaign."""

    active: Ints
    """The numbers of the arms that are not paused."""
    attributes: Attributes
    hints: dict[str, Any]
    """Where the policy's last fit ended its searches, so that the next can start from there."""
    goal: Goal = "clicks"
    rest: Callable[[], None] = lambda: None
    """A long fit calls this between its steps, so that decisions can have the processor."""

    @classmethod
    def of(cls, campaign: Campaign) -> Self:
        active = np.array(campaign.active, np.int64)
        return cls(active, Attributes(campaign.context), {}, campaign.goal)


class Chances(NamedTuple):
    """A column for each active arm. One row for all the impressions, or a row for each."""

    probabilities: Floats
    weights: Ints | None = None
    """Of a show, if the policy tells viewers apart. A row for each impression."""


Fit = Callable[[Mask, Sequence[Viewer]], Chances]
"""A fitted policy: from the eligible arms and the viewers of some impressions, to their chances.

The eligible arms are one row for all the impressions, or a row for each, and no row is empty.
"""


def even_split(eligible: Mask, viewers: Sequence[Viewer] = ()) -> Chances:
    return Chances(eligible / eligible.sum(axis=-1, keepdims=True))


class _Row(NamedTuple):
    """One viewer's chances. Plain arrays are small, and quick to read one number from."""

    probabilities: "array[float]"
    cumulative: "array[float]"
    weights: "array[int]"


def _rows(chances: Chances) -> list[_Row]:
    probabilities = np.atleast_2d(chances.probabilities)
    running = probabilities.cumsum(axis=1)
    weights = np.full(running.shape, UNIT_WEIGHT) if chances.weights is None else chances.weights
    tables = _as_stored(probabilities), running / running[:, -1:], weights.astype(np.uint16)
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
        self._campaign, self._rng = campaign, rng
        self._floors = min_shares(campaign)
        self._even_split = self._with_min_shares(even_split)
        # Each call into NumPy lets another thread take the interpreter, so draws are made ahead.
        self._draws = chain.from_iterable(iter(lambda: rng.random(_DRAWN_AHEAD).tolist(), None))
        if self._arms:
            [self._even] = _rows(self._even_split(self._all_eligible, ()))
            self._in_use = _InUse(self._even_split, {}, self._even)

    @cached_property
    def _lottery(self) -> Lottery:
        return Lottery(self._campaign, self._rng)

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
        self._in_use = _InUse(fit, rows, other_row)

    def propose(
        self,
        digests: Sequence[bytes],
        eligible_arms: Sequence[list[str] | None],
        viewers: Sequence[Viewer],
        user_ids: Sequence[str | None] = (),
        slots: Sequence[int | None] = (),
    ) -> Proposals:
        count, below = len(digests), self._holdout_below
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
        fit, rows, other_row = self._in_use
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
        found: Iterator[_Row]
        if other_row:
            found = map(rows.get, asked, repeat(other_row))
        else:
            found = cycle(_rows(fit(self._all_eligible, asked)) if asked else ())
        ready = [self._even if held else next(found) for held in holdouts]
        if users:
            chances = np.frombuffer(b"".join([row.probabilities for row in ready]))
            drawn = self._lottery.winners(users.keys, chances.reshape(count, -1), 0).tolist()
        else:
            drawn = map(bisect_right, [row.cumulative for row in ready], self._draws)
        arms, probabilities, weights = [], [], []
        for row, column in zip(ready, drawn):  # noqa: B905
            arms.append(self._arms[column])
            probabilities.append(row.probabilities[column])
            weights.append(row.weights[column])
        return Proposals(arms, probabilities, holdouts, no_rivals, weights, *rest)

    def draw(
        self,
        eligible: Mask,
        viewers: Sequence[Viewer],
        holdouts: list[bool],
        users: Users | None = None,
        slots: Sequence[int | None] = (),
    ) -> Proposals:
        """`eligible` has a column for each active arm, and one row or a row for each impression.

        Each slot is drawn among the eligible ads that the slots before it have left.
        """
        count, held, in_use = len(viewers), np.array(holdouts), self._arms and self._in_use
        left = np.array(np.broadcast_to(eligible, (count, len(self._arms))))
        answered, restricted = left.any(axis=1), ~left.all(axis=1)
        wanted = np.array([each or 1 for each in slots]) if any(slots) else np.ones(count, np.int64)
        # Impressions that have drawn the same ads so far have the same ads left.
        history = np.zeros(count, np.int64) if eligible.ndim == 1 else None
        columns: list[tuple[list[Any], ...]] = []
        for slot in range(wanted.max()):
            is_filled = (wanted > slot) & left.any(axis=1)
            if not (in_use and is_filled.any()):
                columns.append(tuple([each] * count for each in _NO_PICK))
                continue
            chances, weights = self._chances(in_use, left, viewers, is_filled, held, history)
            if users:
                drawn = np.arange(count), self._lottery.winners(users.keys, chances, slot)
            else:
                drawn = np.arange(count), self._draw_columns(chances)
            arms = np.where(is_filled, self.scope.active[drawn[1]], NO_ARM)
            probabilities, rivals = _as_stored(chances[drawn]).tolist(), [NO_ARM] * count
            if history is None:
                chances[drawn] = 0
                others = self.scope.active[self._draw_columns(chances)]
                others = np.where(chances.any(axis=1), others, arms)
                rivals = np.where(restricted, others, NO_ARM).tolist()
            elif slot + 1 < wanted.max():
                history = np.unique(history * len(self._arms) + drawn[1], return_inverse=True)[1]
            left[drawn] = False
            columns.append((arms.tolist(), probabilities, rivals, weights[drawn].tolist()))

        later: Sequence[tuple[Pick, ...]] = [()] * count
        if len(columns) > 1:
            picks = zip(*(zip(*each, strict=True) for each in columns[1:]), strict=True)
            later = [each if n > 1 else () for each, n in zip(picks, wanted.tolist(), strict=True)]
        cohorts = users.cohorts.tolist() if users else [0] * count
        first_arms, first_probabilities, *rest = columns[0]
        holdouts = (held & answered).tolist()
        return Proposals._make((first_arms, first_probabilities, holdouts, *rest, cohorts, later))

    def _chances(
        self,
        in_use: _InUse,
        left: Mask,
        viewers: Sequence[Viewer],
        is_filled: Mask,
        held: Mask,
        history: Ints | None,
    ) -> tuple[Floats, Ints]:
        """Impressions × arms, of the chances and of the weights."""
        chances, weights = np.zeros(left.shape), np.full(left.shape, UNIT_WEIGHT)
        ignores_viewers = in_use.other_row and not in_use.rows
        for fit, chosen in ((in_use.fit, is_filled & ~held), (self._even_split, is_filled & held)):
            if not len(rows := chosen.nonzero()[0]):
                continue
            asked, answers = rows, np.arange(len(rows))
            if history is not None and ignores_viewers:
                _, firsts, answers = np.unique(history[rows], True, True)
                asked = rows[firsts]
            some = viewers if len(asked) == len(viewers) else [viewers[n] for n in asked.tolist()]
            probabilities, given = fit(left[asked], some)
            chances[rows] = probabilities[answers]
            if given is not None:
                weights[rows] = given[answers]
        return chances, weights

    def _draw_columns(self, chances: Floats) -> Ints:
        running = chances.cumsum(axis=1)
        passed = running[:, :-1] <= self._rng.random((len(chances), 1)) * running[:, -1:]
        columns: Ints = passed.sum(axis=1)
        return columns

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


def _as_stored(chances: Floats) -> Floats:
    """A stored probability has single precision, and a repeated decision must equal the first."""
    return chances.astype(np.float32).astype(float)
