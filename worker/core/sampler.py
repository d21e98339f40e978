"""Drawing ads by a policy's chances.

Pausing, eligibility and the holdout are applied here, and the logged probability is the very
number that the draw used. So it is true under every policy.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, repeat

import numpy as np

from schemas.campaign import Campaign
from worker.core.model import NO_ARM, NO_SEGMENT, Proposals
from worker.core.table import Floats, Ints, Mask

Fit = Callable[[Mask, int, int], Floats]
"""A fitted policy: from the eligible arms, a segment and a count of impressions, to their chances.

The eligible arms are one row for all the impressions, or a row for each, and no row is empty. The
chances too. A fit that answers with one row will not be asked the same question again.
"""


def even_split(eligible: Mask, segment: int = NO_SEGMENT, count: int = 1) -> Floats:
    shares: Floats = eligible / eligible.sum(axis=-1, keepdims=True)
    return shares


class Sampler:
    """For one version of one campaign."""

    def __init__(self, campaign: Campaign, rng: np.random.Generator) -> None:
        self._campaign = campaign
        self._rng = rng
        paused = set(campaign.paused)
        self._active: Mask = np.array([arm not in paused for arm in campaign.arms])
        self._any_active = bool(self._active.any())
        self.use(even_split, [])

    def use(self, fit: Fit, segments: Sequence[str]) -> None:
        """`segments` are those that the fit can tell apart."""
        self._fit = fit
        self._segments: dict[str | None, int] = {s: n for n, s in enumerate(segments, start=1)}
        self._shared: dict[int | None, tuple[Floats, Floats]] = {}

    def propose(
        self,
        digests: Sequence[bytes],
        eligible_arms: Sequence[list[str] | None],
        segments: Sequence[str | None],
    ) -> Proposals:
        count = len(digests)
        restricted = eligible_arms.count(None) < count
        eligible = self._eligible(eligible_arms) if restricted else self._active
        answerable = (
            np.asarray(eligible.any(axis=1)).tolist() if restricted else [self._any_active] * count
        )
        if not (self._segments or self._campaign.holdout) and all(answerable):
            arms, chances = self._draw(count, eligible, NO_SEGMENT)
            return Proposals(arms.tolist(), chances.tolist(), [False] * count)

        # The id decides the holdout, and not a draw, so an even split is those ads' whole chance.
        threshold = self._campaign.holdout * 2**32
        groups: dict[int | None, list[int]] = defaultdict(list)
        for row, (name, digest) in enumerate(zip(segments, digests, strict=True)):
            if answerable[row]:
                held_out = threshold and int.from_bytes(digest[:4]) < threshold
                groups[None if held_out else self._segments.get(name, NO_SEGMENT)].append(row)

        arms, chances, holdouts = np.full(count, NO_ARM), np.zeros(count), np.zeros(count, bool)
        for segment, rows in groups.items():
            allowed = eligible[rows] if restricted else eligible
            arms[rows], chances[rows] = self._draw(len(rows), allowed, segment)
        holdouts[groups.get(None, [])] = True
        return Proposals(arms.tolist(), chances.tolist(), holdouts.tolist())

    def _draw(self, count: int, eligible: Mask, segment: int | None) -> tuple[Ints, Floats]:
        """The arms and their probabilities. A segment of None is the holdout."""
        if eligible.ndim == 2 or segment not in self._shared:
            chances = (
                even_split(eligible) if segment is None else self._fit(eligible, segment, count)
            )
            running = chances.cumsum(axis=-1)
            if chances.ndim == 2:
                arms = (running <= self._rng.random((count, 1)) * running[:, -1:]).sum(axis=1)
                return arms, _as_stored(chances[np.arange(count), arms])
            self._shared[segment] = _as_stored(chances), running / running[-1]
        chances, running = self._shared[segment]
        arms = running.searchsorted(self._rng.random(count), side="right")
        return arms, chances[arms]

    def _eligible(self, eligible_arms: Sequence[list[str] | None]) -> Mask:
        index, arms = self._campaign.arm_index, len(self._campaign.arms)
        # The extra column takes the names that the campaign lacks.
        table = np.zeros((len(eligible_arms), arms + 1), bool)
        named = [names or () for names in eligible_arms]
        rows = np.arange(len(named)).repeat(list(map(len, named)))
        columns = map(index.get, chain.from_iterable(named), repeat(arms))
        table[rows, np.fromiter(columns, np.intp, len(rows))] = True
        table[[names is None for names in eligible_arms]] = True
        eligible: Mask = table[:, :arms] & self._active
        return eligible


def _as_stored(chances: Floats) -> Floats:
    """A stored probability has single precision, and a repeated decision must equal the first."""
    return chances.astype(np.float32).astype(float)
