"""A plan is a fitted policy as plain arrays. It can be stored, sent and drawn from by itself."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from schemas.campaign import Campaign
from worker.core.chances import Chances, Fit, evenly
from worker.core.context import Value, Viewer
from worker.core.table import Column, Floats, Ints, Mask

# Viewers are scored a few at a time, so that the scores stay in the processor's cache.
_SCORES_AT_ONCE = 25_000
_ZERO = np.float32(0)
TINY = 1e-150
# This keeps exp() and the product after it out of subnormal numbers, which are many times slower.
_LOWEST_LOG_CHANCE = -300


class Beliefs(Struct, tag=True):
    """Each arm's distribution of rates on one grid, the same for all viewers."""

    log_below: Floats
    """Arms × points: the logarithm of the chance that the rate is lower."""
    mass_over_below: Floats
    """Points × arms."""

    def chance_of_best(self, eligible: Mask) -> Floats:
        """For each row of `eligible`, the chances among those arms alone."""
        # In place, since with a row for each impression this is the largest array of a batch.
        all_below = eligible.astype(float) @ self.log_below
        np.exp(np.maximum(all_below, _LOWEST_LOG_CHANCE, out=all_below), out=all_below)
        chances: Floats = (all_below @ self.mass_over_below + TINY) * eligible
        chances /= chances.sum(axis=-1, keepdims=True)
        return chances

    def __call__(self, eligible: Mask, viewers: Sequence[Viewer]) -> Chances:
        return Chances(self.chance_of_best(eligible))


class LevelIndex(Struct):
    """A viewer has one level of each attribute, and one of each cross of two attributes."""

    rests: list[int]
    """Per attribute, the level of a viewer who has none of its listed values."""
    listed: dict[Value, tuple[int, int]]
    """Each value's attribute, by its index in `rests`, and its level."""
    crosses: list[tuple[int, int, int, int]]
    """Two attributes, the second one's number of levels, and an offset to the cross's levels."""

    def levels_of(self, viewer: Viewer) -> list[int]:
        levels = self.rests.copy()
        for attribute, level in filter(None, map(self.listed.get, viewer)):
            levels[attribute] = level
        for one, other, size, offset in self.crosses:
            levels.append(offset + levels[one] * size + levels[other])
        return levels

    def viewers(self, most: int) -> list[Viewer] | None:
        """One of each kind that it tells apart, unless there are too many."""
        choices: list[list[Value | None]] = [[None] for _ in self.rests]
        for value, (attribute, _) in self.listed.items():
            choices[attribute].append(value)
        if math.prod(map(len, choices)) > most:
            return None
        return [tuple(filter(None, values)) for values in product(*choices)]


class Draws(Struct, tag=True):
    """Draws from the posterior. An arm's chance is the share of them in which it is best."""

    index: LevelIndex
    rates: Column
    """Levels × draws × arms. A viewer's rate is the sum over the viewer's levels."""
    weights: Floats
    """Levels × arms, to be summed in the same way."""

    def __call__(self, eligible: Mask, viewers: Sequence[Viewer]) -> Chances:
        step = _SCORES_AT_ONCE // self.rates[0].size + 1
        if len(viewers) <= step:
            return Chances(*self._score(eligible, viewers))
        parts = [
            self._score(eligible[some] if eligible.ndim == 2 else eligible, viewers[some])
            for some in (slice(first, first + step) for first in range(0, len(viewers), step))
        ]
        chances, weights = zip(*parts, strict=True)
        return Chances(np.concatenate(chances), np.concatenate(weights))

    def _score(self, eligible: Mask, viewers: Sequence[Viewer]) -> tuple[Floats, Floats]:
        _, draws, arms = self.rates.shape
        levels = np.array(list(map(self.index.levels_of, viewers))).T
        rates = np.add.reduce(self.rates.take(levels, axis=0))
        if eligible.ndim == 2:
            rates += np.where(eligible, _ZERO, -np.inf)[:, None]
        # Each viewer's winners are counted in a range of their own.
        winners = rates.argmax(axis=2) + np.arange(0, len(viewers) * arms, arms)[:, None]
        wins = np.bincount(winners.ravel(), minlength=len(viewers) * arms).reshape(-1, arms)
        return wins / draws, np.add.reduce(self.weights.take(levels, axis=0))


class Plan(Struct):
    """It is a `Fit` for the arms that it names."""

    arms: Ints
    """The numbers of those that were active, which are the columns of its arrays."""
    best: Beliefs | Draws | None = None
    """What gives each arm's chance of being the best. Without it they are all alike."""
    even_share: float = 0
    """Split evenly whatever the evidence says, so that no ad is shut out for good."""
    contenders: Mask | None = None
    proof_share: float = 0
    """Under `prove`, split evenly among the contenders."""

    def __call__(self, eligible: Mask, viewers: Sequence[Viewer]) -> Chances:
        chances, weights = self.best(eligible, viewers) if self.best else (evenly(eligible), None)
        if self.even_share:
            chances = (1 - self.even_share) * chances + evenly(eligible, self.even_share)
        if self.contenders is None:
            return Chances(chances, weights)
        tested = eligible & self.contenders
        count = tested.sum(axis=-1, keepdims=True)
        share = (count > 0) * self.proof_share
        chances = (1 - share) * chances + share * tested / np.maximum(count, 1)
        # A show that was not targeted has no weight.
        return Chances(chances, None if self.proof_share == 1 else weights)

    def viewers(self, most: int) -> list[Viewer] | None:
        """One of each kind that it tells apart, unless there are too many."""
        return self.best.index.viewers(most) if isinstance(self.best, Draws) else [()]

    def for_campaign(self, campaign: Campaign) -> Fit:
        """The campaign may have been edited since the plan was made."""
        plan = replace(
            self,
            best=None if campaign.policy == "uniform" else self.best,
            contenders=self.contenders if campaign.prove else None,
        )
        if self.arms.tolist() == campaign.active:
            return plan
        return _ForOtherArms(plan, np.array(campaign.active, np.int64))


class _ForOtherArms:
    """An arm that the plan lacks gets an even share, and the plan divides the rest."""

    def __init__(self, plan: Plan, active: Ints) -> None:
        self._plan = plan
        _, self._known, self._columns = np.intersect1d(active, plan.arms, return_indices=True)

    def __call__(self, eligible: Mask, viewers: Sequence[Viewer]) -> Chances:
        eligible = np.broadcast_to(eligible, (len(viewers), eligible.shape[-1]))
        chances, known, columns = evenly(eligible), self._known, self._columns
        if not len(known):
            return Chances(chances)
        asked = np.zeros((len(viewers), len(self._plan.arms)), bool)
        asked[:, columns] = eligible[:, known]
        # A plan takes no empty row. Such a row has no share to divide, so any answer will do.
        planned = self._plan(asked | ~asked.any(axis=1, keepdims=True), viewers)
        share = chances[:, known].sum(axis=1, keepdims=True)
        chances[:, known] = share * planned.probabilities[:, columns]
        if planned.weights is None:
            return Chances(chances)
        weights = np.ones(eligible.shape)
        weights[:, known] = planned.weights[:, columns]
        return Chances(chances, weights)
