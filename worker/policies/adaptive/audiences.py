"""How each ad's rate differs between viewers.

A viewer's weight for an ad is a sum over the viewer's levels, of an effect that all ads share and
the ad's own taste. The ad's rate for that viewer is its quality times that weight.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from worker.core.chances import LOWEST_WEIGHT, Scope
from worker.core.context import Attributes
from worker.core.plan import LevelIndex
from worker.core.table import Floats
from worker.model.crosses import Cross, find_crosses, that_fit, with_cells
from worker.model.levels import Factor, Levels
from worker.model.regression import Posterior, few_arms, first_variances, regress

# Crosses are sought anew, and variances given several rounds, once the shows have grown so much.
_GROWTH, _ROUNDS = 1.25, 5
# In scaling an ad's effects, its rate starts from this many clicks at the campaign's rate.
_CLICKS_MADE_UP = 10
# An ad that is always clicked would seem to have no noise, and so to tell infinitely much.
_FEWEST_MISSES = 1e-3

_Group = tuple[str, ...]
"""The name of some effects that have one prior variance."""


class Audiences:
    """Effects are arms × levels, where each cross's cells follow the attributes' own levels."""

    def __init__(self, levels: Levels, scope: Scope) -> None:
        total, hints = levels.arm_shows.sum(), scope.hints
        if has_grown := not hints.get("shows", 0) <= total < _GROWTH * hints.get("shows", 0):
            hints.update(shows=total, crosses=find_crosses(levels))
        named = {factor.name: factor for factor in levels.factors}
        self._levels = levels
        self._crosses = [(named[a], named[b]) for a, b in that_fit(hints["crosses"], levels)]
        shows, clicks = levels.shows, np.einsum("aii->ai", levels.clicks)
        for cross in self._crosses:
            shows, clicks = with_cells(shows, clicks, levels, cross)

        # Each level's share of all viewers, and of each ad's own. A sliver of an average viewer
        # stands in for those of an ad that has not been shown.
        each = np.einsum("aii->ai", shows)
        self._everyone = np.append(levels.shares, each.sum(axis=0)[levels.count :] / total)
        self._own = (each + 1e-6 * self._everyone) / (levels.arm_shows + 1e-6)[:, None]
        # Effects count from each ad's own viewers, since its quality is known from elsewhere.
        groups, coding = _coding(levels, self._crosses, scope.attributes)
        self._coding, coded = coding, np.empty((len(shows), coding.shape[1], coding.shape[1]))
        for some in few_arms(shows):
            centred = shows[some] - each[some, :, None] * self._own[some, None, :]
            coded[some] = coding.T @ centred @ coding
        del shows, each
        clicks = (clicks - self._own * levels.arm_clicks[:, None]) @ coding
        posterior = self._regress(coded, clicks, groups, scope, _ROUNDS if has_grown else 1)
        self._roots, self._effects = posterior.roots, posterior.effects @ self._coding.T
        self._tastes = self._effects - self._effects.mean(axis=0)

    def _regress(
        self,
        shows: Floats,
        clicks: Floats,
        groups: dict[_Group, int],
        scope: Scope,
        rounds: int,
    ) -> Posterior:
        """Of clicks over the ad's rate, so that one shared effect fits good and poor ads alike.

        `shows` and `clicks` are by effect. The first is overwritten, since it is large.
        """
        levels, hints = self._levels, scope.hints
        shows_per_click = (levels.arm_shows.sum() + 2) / (levels.arm_clicks.sum() + 1)
        rates = levels.arm_clicks + _CLICKS_MADE_UP
        rates /= levels.arm_shows + _CLICKS_MADE_UP * shows_per_click
        scale, noise = rates / levels.mean_weights, rates * np.maximum(1 - rates, _FEWEST_MISSES)
        information = np.multiply(shows, (scale**2 / noise)[:, None, None], out=shows)
        scores = clicks * (scale / noise)[:, None]

        known, first = hints.get("variances", {}), first_variances(len(groups))
        variances = np.array([known.get(group, first) for group in groups]).T
        members = np.arange(len(groups)).repeat(list(groups.values()))
        for _ in range(rounds - 1):
            variances = regress(information, scores, members, variances, sparse=True).variances
        posterior = regress(information, scores, members, variances, sparse=True)
        hints["variances"] = dict(zip(groups, posterior.variances.T, strict=True))
        return posterior

    def weights(self) -> Floats:
        """Arms × levels. The sum over a viewer's levels is the weight, which averages 1."""
        no_noise = np.zeros_like(self._effects[:, None])
        return self._as_weights(self._effects, no_noise, self._own)[:, 0]

    def hindsight(self) -> Floats:
        """Per arm, the weight that its viewers have by today's effects, over the one logged.

        Clicks that revealed a taste were logged at too low a weight. Without this they would count
        twice, for the taste and for the ad's quality. Only as much is made up as its tastes can
        explain, since a keen hour or placement is in the level already.
        """
        today, liking = (
            np.maximum(1 + (effects * (self._own - self._everyone)).sum(axis=1), LOWEST_WEIGHT)
            for effects in (self._effects, self._tastes)
        )
        limits = np.minimum(liking, 1 / liking), np.maximum(liking, 1)
        ratios: Floats = np.clip(today / self._levels.mean_weights, *limits)
        return ratios

    def draw(self, rng: np.random.Generator, count: int, sharpness: float) -> NDArray[np.float32]:
        """Arms × draws × levels, of weights. Opposite pairs of draws even out their luck.

        What all ads share is left out. It would not change which ad is best if it multiplied, but
        in a sum it lets slight tastes decide for the viewers who seldom click.
        """
        weights = np.empty((len(self._roots), count, len(self._coding)), np.float32)
        for some in few_arms(weights):
            roots = self._roots[some]
            noise = rng.standard_normal((len(roots), count // 2, roots.shape[1]))
            noise = noise @ roots @ self._coding.T / np.sqrt(sharpness)
            noise = np.concatenate([noise, -noise], axis=1)
            weights[some] = self._as_weights(self._tastes[some], noise, self._own[some])
        return weights

    def _as_weights(self, effects: Floats, noise: Floats, own: Floats) -> Floats:
        # An ad is best known among its own viewers, so the noise averages zero over those.
        shift = 1 - (effects @ self._everyone)[:, None, None] - noise @ own[:, :, None]
        terms = len(self._levels.factors) + len(self._crosses)
        weights: Floats = effects[:, None] + noise + shift / terms
        return weights

    def index(self) -> LevelIndex:
        factors, crosses = self._levels.factors, []
        first = factors[-1].span.stop
        for one, other in self._crosses:
            offset = first - one.first * other.size - other.first
            crosses.append((factors.index(one), factors.index(other), other.size, offset))
            first += one.size * other.size
        listed = {
            (factor.name, label): (attribute, level)
            for attribute, factor in enumerate(factors)
            for level, label in enumerate(factor.labels, factor.first)
        }
        return LevelIndex([factor.span.stop - 1 for factor in factors], listed, crosses)


def _coding(
    levels: Levels, crosses: list[Cross], attributes: Attributes
) -> tuple[dict[_Group, int], Floats]:
    """How many effects each group has, and a matrix of levels × effects."""
    blocks: list[dict[_Group, Floats]] = [
        _ordered(factor, attributes.bins[factor.name])
        if factor.name in attributes.bins
        else {("values", factor.name): np.eye(factor.size)}
        for factor in levels.factors
    ]
    blocks += [{("cells", a.name, b.name): np.eye(a.size * b.size)} for a, b in crosses]
    groups = {group: matrix.shape[1] for block in blocks for group, matrix in block.items()}
    return groups, block_diag(*(np.hstack([*block.values()]) for block in blocks))


def _ordered(factor: Factor, bins: list[str]) -> dict[_Group, Floats]:
    """A number's bins follow a line and a random walk, so that neighbours learn from each other.

    The last level is the rest, which stands outside that order.
    """
    ranks = np.array([bins.index(label) for label in factor.labels], float)
    line = np.append((ranks - ranks.mean()) / (ranks.std() or 1), 0)
    steps = np.tri(len(ranks))[:, 1:]
    walk = block_diag((steps - steps.mean(axis=0)) / np.sqrt(len(ranks)), 1)
    return {("line", factor.name): line[:, None], ("walk", factor.name): walk}
