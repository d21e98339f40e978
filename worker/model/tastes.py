"""How each ad's rate differs between viewers: a Poisson regression on the attributes' values.

The policy's regression adds its effects up, which is quick, and good enough to pick an ad for a
viewer. But it can be out by half on viewers whom an ad seldom had. Here the effects multiply.
"""

from typing import Self

import numpy as np

from schemas.campaign import SEGMENT
from worker.core.context import Attributes
from worker.core.table import Floats, Ints, Mask
from worker.core.tally import Tally
from worker.model.crosses import find_crosses, with_cells
from worker.model.levels import Levels
from worker.model.regression import few_arms, regress

# A fit's time goes by the ads, and those with less traffic than these tell little of tastes.
_MOST_ARMS = 200
_MOST_STEPS, _CLOSE_ENOUGH = 12, 0.02
# Of a shared effect and of a taste. Too wide a start only widens the first intervals.
_FIRST_VARIANCES = np.array([[0.2], [0.1]])
_HIGHEST_VARIANCE = 4
# Counts of pairs do not tell how three attributes go together. So the step from an ad's own viewers
# to all viewers may be out by this part of itself.
_MISFIT = 0.15
# Each attribute gives its own reckoning of an ad's mean weight. Their logarithms differ by more
# than this only if attributes are so entangled that counts of pairs cannot describe the viewers.
_MOST_DISCORD = 0.2
_NEAR_ZERO = 1e-9


class Tastes:
    """Arrays have a row for each of `arms`.

    Each level and each cell of a cross has an effect. Viewers are counted by columns, which are the
    same, less the levels of crossed attributes: a viewer's cell tells those.
    """

    @classmethod
    def of(cls, tally: Tally, arms: Ints, attributes: Attributes) -> Self | None:
        """None unless some attribute tells viewers apart."""
        if not (len(tally.pairs) or tally.pairs_pieces):
            return None
        shown = np.bincount(tally.timeline["arm"], tally.timeline["shown"], len(tally.arms))
        busiest = np.sort(arms[np.argsort(-shown[arms], kind="stable")[:_MOST_ARMS]])
        if not shown[busiest].any():
            return None
        # Shows that were targeted by an attribute or bin stay in the counts once it is retired.
        names = (*attributes.names, *(name for name, _ in tally.values.names))
        ever = Attributes({name: "category" for name in names if name != SEGMENT})
        levels = Levels(tally, busiest, ever)
        return cls(busiest, levels, attributes) if levels.factors else None

    def __init__(self, arms: Ints, levels: Levels, attributes: Attributes) -> None:
        self._attributes = attributes
        self.arms, self._factors = arms, {factor.name: factor for factor in levels.factors}
        self.spans: dict[tuple[str, ...], slice] = {(f.name,): f.span for f in levels.factors}
        """The effects of each attribute, and of each cross."""
        shows, clicks, self._coding, self._members = self._columns(levels)
        self.level_shows: Floats = np.einsum("aii->ai", levels.shows)
        everyone = shows.sum(axis=0, keepdims=True)
        self._everyone = everyone[0]
        # One made-up average viewer gives an ad that has not been shown something to average.
        shows = shows + everyone / levels.arm_shows.sum()
        self._fit(shows, clicks, levels.arm_clicks)

        own, self._own_shares = self._mean(shows, self._given(shows))
        overall, shares = self._mean(everyone, self._given(everyone))
        self._overall = overall.mean(axis=1)
        self.own_weights: Floats = own.mean(axis=1) / self._overall
        """Each ad's rate among the viewers that it had, over its rate among all viewers."""
        self.fits = bool(np.log([own, overall]).std(axis=2).max() < _MOST_DISCORD)
        misfit = _MISFIT * np.log(self.own_weights) * (len(levels.factors) > 2)
        self.variances: Floats = self._spreads(shares) ** 2 + misfit**2
        """What it adds to the variance of a log rate, to go from an ad's own viewers to all."""

    def _columns(self, levels: Levels) -> tuple[Floats, Floats, Floats, Floats]:
        """Shows by two columns, clicks by one, and each column's effects and attribute or cross."""
        shows, clicks = levels.shows, np.einsum("aii->ai", levels.clicks)
        crossed: list[str] = []
        for names in find_crosses(levels):
            if not {*names} & {*crossed}:
                crossed += names
                cross, first = (self._factors[names[0]], self._factors[names[1]]), clicks.shape[1]
                shows, clicks = with_cells(shows, clicks, levels, cross)
                self.spans[names] = slice(first, clicks.shape[1])
        coding, sizes = np.eye(clicks.shape[1]), [s.stop - s.start for s in self.spans.values()]
        self._groups = np.arange(len(sizes)).repeat(sizes)
        kept = np.ones(len(coding), bool)
        for group, cells in self.spans.items():
            if len(group) == 2:
                one, other = (np.arange(len(coding))[self.spans[name,]] for name in group)
                cell = np.arange(cells.start, cells.stop)
                coding[cell, one.repeat(len(other))] = coding[cell, np.tile(other, len(one))] = 1
                kept[one] = kept[other] = False
        members = self._groups[kept, None] == np.unique(self._groups[kept])
        return shows[:, kept][:, :, kept], clicks[:, kept], coding[kept], members.astype(float)

    def _fit(self, shows: Floats, clicks: Floats, totals: Floats) -> None:
        """By Newton's method, learning the prior variances on the way."""
        self.effects: Floats = np.zeros((len(clicks), len(self._groups)))
        """On the log rate."""
        given, variances = self._given(shows), _FIRST_VARIANCES.repeat(len(self.spans), axis=1)
        each, is_sibling = np.einsum("aii->ai", shows) + _NEAR_ZERO, self._members @ self._members.T
        information = np.empty((*self.effects.shape, len(self._groups)))
        for _ in range(_MOST_STEPS):
            shares = self._mean(shows, given)[1]
            due = shares * totals[:, None]
            for some in few_arms(information):
                # Each ad has a rate of its own, so an effect counts from the mean of its attribute.
                centred = self._coding - (is_sibling * shares[some, None, :]) @ self._coding
                scaled = np.sqrt(due[some] / each[some])[:, :, None] * centred
                information[some] = scaled.swapaxes(1, 2) @ shows[some] @ scaled
            scores = (clicks - due) @ self._coding + (information @ self.effects[..., None])[..., 0]
            effects, self._roots, variances = regress(
                information, scores, self._groups, np.minimum(variances, _HIGHEST_VARIANCE)
            )
            step = (effects - self.effects).clip(-1, 1)
            self.effects = self.effects + step
            if abs(step).max() < _CLOSE_ENOUGH:
                break
        self.due: Floats = due @ self._coding
        """The clicks that the fit expects of the viewers who have each effect."""

    def _given(self, shows: Floats) -> Floats:
        """Among the viewers of one column, each other column's share of its attribute."""
        return self._as_shares(shows.clip(0) + _NEAR_ZERO)

    def _as_shares(self, amounts: Floats) -> Floats:
        shares: Floats = amounts / (amounts @ self._members @ self._members.T)
        return shares

    def _mean(self, shows: Floats, given: Floats) -> tuple[Floats, Floats]:
        """Each ad's mean weight by each attribute, and each column's share of its clicks.

        Among the viewers of one column, the other attributes are taken to be independent.
        """
        factors = np.exp(self.effects @ self._coding.T)[:, :, None] * self._members
        viewers = self._as_shares(np.einsum("aii->ai", shows) + _NEAR_ZERO)
        expected = viewers * (given @ factors).prod(axis=2)
        return expected @ self._members, self._as_shares(expected)

    def _spreads(self, shares: Floats) -> Floats:
        """Of each ad's log rate where its clicks have these shares, over that among its viewers."""
        slopes = (shares - self._own_shares) @ self._coding
        spreads: Floats = np.linalg.norm(self._roots @ slopes[:, :, None], axis=(1, 2))
        return spreads

    def gain_of_targeting(self, rates: Floats) -> float:
        """The rate with the best ad for each value of one attribute, over that of the best ad."""
        best = rates.max() + _NEAR_ZERO
        for factor in self._factors.values():
            viewers = self.level_shows[:, factor.span].sum(axis=0).clip(0)
            shares = viewers * np.exp(self.effects[:, factor.span])
            shares /= shares.sum(axis=1, keepdims=True)
            best = max(best, (shares * rates[:, None]).max(axis=0).sum())
        return float(best / (rates.max() + _NEAR_ZERO))

    def has_level(self, attribute: str, label: str | None) -> bool:
        return attribute in self._factors and label in (*self._factors[attribute].labels, None)

    def is_current(self, attribute: str, label: str | None) -> bool:
        """Not retired, and not the rest. Those may stand for a time, and not a kind of viewer."""
        is_declared = label is not None and attribute in self._attributes.names
        return is_declared and label in self._attributes.bins.get(attribute, [label])

    @property
    def has_retired_levels(self) -> bool:
        return not all(self._current_levels(name)[:-1].all() for name in self._factors)

    def current_effects(self, names: tuple[str, ...]) -> tuple[Floats, Floats]:
        """Arms × the current levels of an attribute or cells of a cross, and their due clicks."""
        span, (first, *other) = self.spans[names], map(self._current_levels, names)
        if other:
            kept = np.outer(first, other[0]).ravel()
            return self.effects[:, span][:, kept], self.due[:, span][:, kept]
        # Attributes that say the same split an effect between them, until no part can be proven.
        # So a level also gets the effects of the levels that its viewers have of the others.
        viewers = self._given(self._coding[:, span].T[first] @ self._everyone)
        parts = viewers * np.exp(self.effects @ self._coding.T)[:, None]
        return np.log(parts @ self._members).sum(axis=2), self.due[:, span][:, first]

    def _current_levels(self, name: str) -> Mask:
        return np.array([self.is_current(name, x) for x in (*self._factors[name].labels, None)])

    def weights_for(self, attribute: str, label: str | None) -> tuple[Floats, Floats]:
        """Each ad's rate among the viewers with this value over that among all, and its spread."""
        if not (factor := self._factors.get(attribute)):
            return np.ones(len(self.arms)), np.sqrt(self.variances)
        level = factor.first + [*factor.labels, label].index(label)
        viewers = self._given(self._coding[:, level] @ self._everyone)
        parts = viewers * np.exp(self.effects @ self._coding.T)
        weights = (parts @ self._members).prod(axis=1) / self._overall
        return weights, self._spreads(self._as_shares(parts))
