"""Drawing ads by a policy's chances.

Pausing, eligibility and the holdout are applied here, and the logged probability is the very
number that the draw used. So it is true under every policy.
"""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, compress, repeat
from typing import NamedTuple

import numpy as np

from schemas.campaign import Campaign
from worker.core.model import NO_ARM, NO_SEGMENT, Proposals
from worker.core.table import Floats, Ints, Mask

Fit = Callable[[Mask, int, int], Floats]
"""A fitted policy: from the eligible arms, a segment and a count of impressions, to their chances.

Its columns are the active arms alone. The eligible arms are one row for all the impressions, or a
row for each, and no row is empty. The chances too. A fit that answers with one row will not be
asked the same question again.
"""

# The holdout is drawn like a segment of its own.
_HOLDOUT = -1
# From this many impressions of one segment, NumPy draws them quicker than a loop does.
_FEWEST_FOR_NUMPY = 32
_DRAWN_AHEAD = 64


def even_split(eligible: Mask, segment: int = NO_SEGMENT, count: int = 1) -> Floats:
    shares: Floats = eligible / eligible.sum(axis=-1, keepdims=True)
    return shares


class _Chances(NamedTuple):
    """Per active arm. Plain arrays are small, and quick to read one number from."""

    probabilities: "array[float]"
    cumulative: "array[float]"

    @classmethod
    def of(cls, chances: Floats) -> "_Chances":
        running = chances.cumsum()
        return cls(
            array("d", _as_stored(chances).tobytes()), array("d", (running / running[-1]).tobytes())
        )


class _InUse(NamedTuple):
    fit: Fit
    segment_numbers: dict[str | None, int]
    chances: dict[int, _Chances]
    """By segment, for impressions that may get any active arm."""


class Sampler:
    """For one version of one campaign. One thread may propose while another gives it a new fit."""

    def __init__(self, campaign: Campaign, rng: np.random.Generator) -> None:
        paused = set(campaign.paused)
        self._columns = {
            arm: column for column, arm in enumerate(a for a in campaign.arms if a not in paused)
        }
        self._arms = [campaign.arm_index[arm] for arm in self._columns]
        self.active: Ints = np.array(self._arms, np.int64)
        """The numbers of the arms that are not paused."""
        self.proposed = 0
        """How many impressions it has been asked about."""
        self._all_eligible: Mask = np.ones(len(self._arms), bool)
        self._has_met_eligible_arms = False
        self._holdout_below = campaign.holdout * 2**32
        self._rng = rng
        # Each call into NumPy lets another thread take the interpreter, so draws are made ahead.
        self._draws = chain.from_iterable(iter(lambda: rng.random(_DRAWN_AHEAD).tolist(), None))
        self._even = {_HOLDOUT: _Chances.of(even_split(self._all_eligible))} if self._arms else {}
        self.use(even_split, [])

    def use(self, fit: Fit, segments: Sequence[str]) -> None:
        """`segments` are those that the fit can tell apart. Each is worked out once it is met."""
        self._in_use = _InUse(fit, _numbered(segments), dict(self._even))

    def prepare_and_use(self, fit: Fit, segments: Sequence[str], rest: Callable[[], None]) -> None:
        """For a fit that can be reused: work out each segment first, and call `rest` in between."""
        # Asking as impressions with `eligible_arms` do lets the fit keep what it needs for those.
        eligible = self._all_eligible[None] if self._has_met_eligible_arms else self._all_eligible
        chances = dict(self._even)
        for segment in range(len(segments) + 1):
            rest()
            chances[segment] = _Chances.of(fit(eligible, segment, 1).ravel())
        self._in_use = _InUse(fit, _numbered(segments), chances)

    def propose(
        self,
        digests: Sequence[bytes],
        eligible_arms: Sequence[list[str] | None],
        segments: Sequence[str | None],
    ) -> Proposals:
        count, in_use = len(digests), self._in_use
        self.proposed += count
        if not self._arms:
            return Proposals([NO_ARM] * count, [0.0] * count, [False] * count)
        groups = self._groups(in_use, digests, segments)
        if eligible_arms.count(None) < count:
            self._has_met_eligible_arms = True
            return self._draw_by_group(in_use, groups, self._eligible(eligible_arms))
        distinct = set(groups)
        if len(distinct) == 1 and (count >= _FEWEST_FOR_NUMPY or groups[0] not in in_use.chances):
            arms, chances = self._draw(in_use, count, self._all_eligible, groups[0])
            return Proposals(arms.tolist(), chances.tolist(), [groups[0] == _HOLDOUT] * count)
        if distinct <= in_use.chances.keys():
            return self._draw_one_by_one(in_use, groups)
        return self._draw_by_group(in_use, groups, self._all_eligible)

    def _groups(
        self, in_use: _InUse, digests: Sequence[bytes], segments: Sequence[str | None]
    ) -> list[int]:
        """For each impression, its segment's number or the holdout's."""
        number, below = in_use.segment_numbers.get, self._holdout_below
        if below:
            # The id decides the holdout, and not a draw, so an even split is its whole chance.
            return [
                _HOLDOUT if int.from_bytes(digest[:4]) < below else number(name, NO_SEGMENT)
                for digest, name in zip(digests, segments, strict=True)
            ]
        if in_use.segment_numbers:
            return list(map(number, segments, repeat(NO_SEGMENT)))
        return [NO_SEGMENT] * len(digests)

    def _draw_one_by_one(self, in_use: _InUse, groups: list[int]) -> Proposals:
        arms, probabilities, holdouts = [], [], []
        for group, draw in zip(groups, self._draws):  # noqa: B905
            chances, cumulative = in_use.chances[group]
            column = bisect_right(cumulative, draw)
            arms.append(self._arms[column])
            probabilities.append(chances[column])
            holdouts.append(group == _HOLDOUT)
        return Proposals(arms, probabilities, holdouts)

    def _draw_by_group(self, in_use: _InUse, groups: list[int], eligible: Mask) -> Proposals:
        count, restricted = len(groups), eligible.ndim == 2
        answerable = np.asarray(eligible.any(axis=1)).tolist() if restricted else [True] * count
        if groups.count(groups[0]) == count and all(answerable):
            arms, chances = self._draw(in_use, count, eligible, groups[0])
            return Proposals(arms.tolist(), chances.tolist(), [groups[0] == _HOLDOUT] * count)

        rows_of: dict[int, list[int]] = defaultdict(list)
        for row in compress(range(count), answerable):
            rows_of[groups[row]].append(row)
        arms, chances, holdouts = np.full(count, NO_ARM), np.zeros(count), np.zeros(count, bool)
        for group, rows in rows_of.items():
            allowed = eligible[rows] if restricted else eligible
            arms[rows], chances[rows] = self._draw(in_use, len(rows), allowed, group)
        holdouts[rows_of.get(_HOLDOUT, [])] = True
        return Proposals(arms.tolist(), chances.tolist(), holdouts.tolist())

    def _draw(self, in_use: _InUse, count: int, eligible: Mask, group: int) -> tuple[Ints, Floats]:
        """The arms and their probabilities."""
        if eligible.ndim == 2 or group not in in_use.chances:
            chances = (even_split if group == _HOLDOUT else in_use.fit)(eligible, group, count)
            if chances.ndim == 2:
                running = chances.cumsum(axis=1)
                columns = (running <= self._rng.random((count, 1)) * running[:, -1:]).sum(axis=1)
                return self.active[columns], _as_stored(chances[np.arange(count), columns])
            in_use.chances[group] = _Chances.of(chances)
        chances, cumulative = map(np.frombuffer, in_use.chances[group])
        columns = cumulative.searchsorted(self._rng.random(count), side="right")
        return self.active[columns], chances[columns]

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


def _numbered(segments: Sequence[str]) -> dict[str | None, int]:
    return {name: number for number, name in enumerate(segments, start=1)}


def _as_stored(chances: Floats) -> Floats:
    """A stored probability has single precision, and a repeated decision must equal the first."""
    return chances.astype(np.float32).astype(float)
