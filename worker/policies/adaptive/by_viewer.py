"""Chances for each viewer: an ad's share of some draws from the posterior, in which it is best."""

from collections.abc import Sequence

import numpy as np

from worker.core.chances import Chances
from worker.core.context import Viewer
from worker.core.model import UNIT_WEIGHT
from worker.core.table import Column, Ints, Mask
from worker.policies.adaptive.audiences import LOWEST_WEIGHT, Audiences
from worker.policies.adaptive.exploration import Exploration

_DRAWS = 64
# Each click counts this many times in the width of a draw of tastes, which get no bonus.
_SHARPNESS = 8.0
# A decision has two bytes for its weight.
_LOWEST_WEIGHT, _HIGHEST_WEIGHT = LOWEST_WEIGHT * UNIT_WEIGHT, 60 * UNIT_WEIGHT
# Viewers are scored a few at a time, so that the scores stay in the processor's cache.
_SCORES_AT_ONCE = 200_000


class ByViewer:
    """A fit. `columns` are those of the active arms in `audiences`."""

    def __init__(
        self,
        exploration: Exploration,
        audiences: Audiences,
        columns: Ints,
        rng: np.random.Generator,
    ) -> None:
        self._levels_of = audiences.finder()
        rates = audiences.draw(rng, _DRAWS, _SHARPNESS)[columns]
        rates *= exploration.draw(rng, _DRAWS)[:, :, None]
        self._rates = np.ascontiguousarray(rates.transpose(2, 0, 1))
        self._weights = np.ascontiguousarray(UNIT_WEIGHT * audiences.weights()[columns].T)

    def __call__(self, eligible: Mask, viewers: Sequence[Viewer]) -> Chances:
        levels = self._levels_of(viewers)
        step = _SCORES_AT_ONCE // (len(levels) * self._rates[0].size) + 1
        wins = np.empty((len(viewers), self._rates.shape[1]))
        for first in range(0, len(viewers), step):
            some = slice(first, first + step)
            rates = _summed(self._rates, levels[:, some])
            if eligible.ndim == 2:
                rates[~eligible[some]] = -np.inf
            wins[some] = (rates == rates.max(axis=1, keepdims=True)).sum(axis=2, dtype=np.uint8)
        weights = _summed(self._weights, levels)
        weights = np.minimum(np.maximum(weights, _LOWEST_WEIGHT), _HIGHEST_WEIGHT).astype(np.int64)
        return Chances(wins / wins.sum(axis=1, keepdims=True), weights)


def _summed(terms: Column, levels: Ints) -> Column:
    """Each viewer's sum over its levels. With many ads, the terms are not gathered all at once."""
    step = max(2 * _SCORES_AT_ONCE // (terms[0].size * levels.shape[1]), 1)
    sums: Column = terms.take(levels[:step], axis=0).sum(axis=0)
    for first in range(step, len(levels), step):
        sums += terms.take(levels[first : first + step], axis=0).sum(axis=0)
    return sums
