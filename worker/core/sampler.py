"""Drawing ads by a policy's chances.

Pausing, eligibility and the holdout are applied here, and the logged probability is the very
number that the draw used. So it is true under every policy.
"""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple, Self

import numpy as np

from schemas.campaign import SEGMENT, Campaign
from worker.core.context import Attributes, Values, Viewer
from worker.core.model import NO_ARM, UNIT_WEIGHT, Proposals
from worker.core.table import Floats, Ints, Mask

# From this many impressions, NumPy draws them quicker than a loop does.
_FEWEST_FOR_NUMPY = 32
_DRAWN_AHEAD = 64


class Scope(NamedTuple):
    """What a policy is to choose among and by, in one version of a campaign."""

    active: Ints
    """The numbers of the arms that are not paused."""
    attributes: Attributes
    hints: dict[str, Any]
    """Where the policy's last fit ended its searches, so that the next can start from there."""
    rest: Callable[[], None] = lambda: None
    """A long fit calls this between its steps, so that decisions can have the processor."""

    @classmethod
    def of(cls, campaign: Campaign) -> Self:
        paused = set(campaign.paused)
        active = [number for number, arm in enumerate(campaign.arms) if arm not in paused]
        return cls(np.array(active, np.int64), Attributes(campaign.context), {})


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
    """For one version of one campaign. One thread may propose while another gives it a new fit."""

    def __init__(self, campaign: Campaign, rng: np.random.Generator) -> None:
        self.scope = Scope.of(campaign)
        self.proposed = 0
        """How many impressions it has been asked about."""
        self._arms: list[int] = self.scope.active.tolist()
        self._columns = {campaign.arms[arm]: column for column, arm in enumerate(self._arms)}
        self._all_eligible: Mask = np.ones(len(self._arms), bool)
        self._holdout_below = campaign.holdout * 2**32
        self._rng = rng
        # Each call into NumPy lets another thread take the interpreter, so draws are made ahead.
        self._draws = chain.from_iterable(iter(lambda: rng.random(_DRAWN_AHEAD).tolist(), None))
        if self._arms:
            [self._even] = _rows(even_split(self._all_eligible))
            self._in_use = _InUse(even_split, {}, self._even)

    def use(self, fit: Fit, values: Values | None = None) -> None:
        """With `values`, those of the fit's tally, it works out ahead all the chances that it can.

        Leave them out if the fit changes as it answers.
        """
        rows: dict[Viewer, _Row] = {}
        other_row = None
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
    ) -> Proposals:
        count, below = len(digests), self._holdout_below
        self.proposed += count
        if not self._arms:
            none = [NO_ARM] * count
            return Proposals(none, [0.0] * count, [False] * count, none, [UNIT_WEIGHT] * count)
        # The id decides the holdout, and not a draw, so an even split is its whole chance.
        holdouts = [int.from_bytes(d[:4]) < below for d in digests] if below else [False] * count
        if eligible_arms.count(None) < count:
            return self.draw(self._eligible(eligible_arms), viewers, holdouts)
        _, rows, other_row = self._in_use
        if not other_row:
            return self.draw(self._all_eligible, viewers, holdouts)
        if count >= _FEWEST_FOR_NUMPY and not (rows or below):
            columns = np.frombuffer(other_row.cumulative).searchsorted(
                self._rng.random(count), side="right"
            )
            arms = self.scope.active[columns].tolist()
            probabilities = np.frombuffer(other_row.probabilities)[columns].tolist()
            weights = np.frombuffer(other_row.weights, np.uint16)[columns].tolist()
            return Proposals(arms, probabilities, holdouts, [NO_ARM] * count, weights)

        arms, probabilities, weights = [], [], []
        for viewer, held, draw in zip(viewers, holdouts, self._draws):  # noqa: B905
            row = self._even if held else rows.get(viewer, other_row)
            column = bisect_right(row.cumulative, draw)
            arms.append(self._arms[column])
            probabilities.append(row.probabilities[column])
            weights.append(row.weights[column])
        return Proposals(arms, probabilities, holdouts, [NO_ARM] * count, weights)

    def draw(self, eligible: Mask, viewers: Sequence[Viewer], holdouts: list[bool]) -> Proposals:
        """`eligible` has a column for each active arm, and one row or a row for each impression."""
        count, held = len(viewers), np.array(holdouts)
        table = np.broadcast_to(eligible, (count, len(self._arms)))
        answered = table.any(axis=1)
        chances, weights = np.zeros(table.shape), np.full(table.shape, UNIT_WEIGHT)
        for fit, chosen in ((self._in_use.fit, answered & ~held), (even_split, answered & held)):
            if len(rows := chosen.nonzero()[0]):
                asked = viewers if len(rows) == count else [viewers[row] for row in rows.tolist()]
                chances[rows], given = fit(table[rows] if eligible.ndim == 2 else eligible, asked)
                if given is not None:
                    weights[rows] = given

        drawn = np.arange(count), self._draw_columns(chances)
        arms = np.where(answered, self.scope.active[drawn[1]], NO_ARM)
        probabilities, rivals = _as_stored(chances[drawn]).tolist(), [NO_ARM] * count
        if eligible.ndim == 2:
            chances[drawn] = 0
            others = self.scope.active[self._draw_columns(chances)]
            others = np.where(chances.any(axis=1), others, arms)
            rivals = np.where(table.all(axis=1), NO_ARM, others).tolist()
        holdouts = (held & answered).tolist()
        return Proposals(arms.tolist(), probabilities, holdouts, rivals, weights[drawn].tolist())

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
