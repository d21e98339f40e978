"""Each ad's quality, from who got the clicks on like traffic.

The model is clicks ≈ exposure × the period's tide × the arm's quality. Every period has a tide of
its own for each line-up of active ads, so no tide, outage or pause can favour an ad. A duel is the
same, with a tide for its pair. The policy adds what the tides themselves tell.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from worker.core.table import Floats, Ints
from worker.model.evidence import Duels, Evidence

# Each arm gets this many made-up clicks, which keep its quality above zero.
_MADE_UP_CLICKS = 1.0
# Each arm takes a Newton step as if the others stood still. They move too, so it is shortened.
_STEPS, _STEP_LENGTH = 6, 0.7
# Candidates for the prior strength, in clicks. At 1, ads differ by as much as their mean.
_STRENGTHS = np.array([1.0, 2, 4, 8, 16, 32])
_STRENGTH_LOG_ODDS = np.log([0.02, 0.1, 0.5, 2.5, 4, 2])
_NEAR_ZERO = 1e-9


class Comparison(NamedTuple):
    """Apart from the qualities, arrays are periods × arms. Points of duels count as clicks."""

    qualities: Floats
    clicks: Floats
    due: Floats
    """The clicks that the fit expects."""
    information: Floats
    """How much a period tells of an arm's log quality. It is zero if the arm had no rival there."""


class Prior(NamedTuple):
    """An ad that has not been shown is taken to have had these."""

    clicks: float
    exposure: float


class Likelihood:
    """Of who got the clicks, given how many there were. Arrays are periods × arms."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._totals = evidence, evidence.open_clicks.sum(axis=1, keepdims=True)
        clicks, duels = evidence.by_period(evidence.open_clicks), evidence.duels
        self._duels = _DuelFit(duels, clicks.shape) if len(duels.points) else None
        self.clicks: Floats = clicks + self._duels.wins if self._duels else clicks

    def first_qualities(self, typical: float, made_up_clicks: float) -> Floats:
        """Raw rates, to start a fit from."""
        clicks, exposure = self._evidence.open_clicks, self._evidence.open_exposure
        qualities: Floats = (clicks.sum(axis=0) + made_up_clicks) / (
            exposure.sum(axis=0) + made_up_clicks / typical
        )
        return qualities

    def at(self, qualities: Floats) -> Comparison:
        share, by_period = self._shares(qualities), self._evidence.by_period
        due = share * self._totals
        due, information = by_period(due), by_period(due * (1 - share))
        if self._duels:
            due, information = self._duels.added_to(due, information, qualities)
        return Comparison(qualities, self.clicks, due, information)

    def shared_information(self, qualities: Floats, arms: Ints) -> Floats:
        """Arms × arms: how much of what is known of each was learned against the other."""
        share, size = self._shares(qualities)[:, arms], len(arms) + 1
        _, winner, loser, points = self._evidence.duels
        column, with_field = np.full(len(qualities) + 1, len(arms)), np.append(qualities, 1)
        column[arms] = np.arange(len(arms))
        upset = with_field[loser] / (with_field[winner] + with_field[loser])
        told = np.bincount(
            column[winner] * size + column[loser], points * upset * (1 - upset), size**2
        )
        duelled = told.reshape(size, size)[:-1, :-1]
        shared: Floats = (share * self._totals).T @ share + duelled + duelled.T
        return shared

    def _shares(self, qualities: Floats) -> Floats:
        expected = self._evidence.open_exposure * qualities
        shares: Floats = expected / (expected.sum(axis=1, keepdims=True) + _NEAR_ZERO)
        return shares


def compare(evidence: Evidence) -> Comparison:
    """A quick fit, which is close enough to choose ads by."""
    likelihood = Likelihood(evidence)
    typical = (evidence.clicks.sum() + 1) / (evidence.exposure.sum() + 2)
    qualities = likelihood.first_qualities(typical, _MADE_UP_CLICKS)
    arm_clicks = likelihood.clicks.sum(axis=0) + _MADE_UP_CLICKS
    for steps_left in reversed(range(_STEPS + 1)):
        _, clicks, due, information = likelihood.at(qualities)
        if steps_left:
            made_up = _MADE_UP_CLICKS * qualities / typical
            step = (arm_clicks - due.sum(axis=0) - made_up) / (information.sum(axis=0) + made_up)
            qualities = qualities * (1 + step).clip(0.3, 3) ** _STEP_LENGTH
    # Only ratios are known so far. The scale is the one that makes the mean tide 1.
    scale = (evidence.clicks.sum() + 1) / (
        evidence.exposure.sum(axis=0) @ qualities + qualities.mean() / typical
    )
    return Comparison(qualities * scale, clicks, due, information)


class _DuelFit:
    """Bradley and Terry's model: a pair's points are shared in the ratio of their qualities."""

    def __init__(self, duels: Duels, shape: tuple[int, ...]) -> None:
        periods, self._field = shape
        self._duels, self._shape = duels, (periods, self._field + 1)
        # A duel with the field has two entries, one for each ad, and each counts for that ad alone.
        self._winners = duels.period * (self._field + 1) + duels.winner
        self._losers = duels.period * (self._field + 1) + duels.loser
        self.wins = self._sum(duels.points, 0 * duels.points)
        self._field_wins = self._sum(duels.points * (duels.loser == self._field), 0 * duels.points)

    def added_to(
        self, due: Floats, information: Floats, qualities: Floats
    ) -> tuple[Floats, Floats]:
        period, winner, loser, points = self._duels
        wins = self._field_wins + _NEAR_ZERO
        field = wins.sum(axis=1) / (wins @ (1 / qualities))
        with_field = np.column_stack([np.broadcast_to(qualities, due.shape), field])
        ours, theirs = with_field[period, winner], with_field[period, loser]
        won = points * ours / (ours + theirs)
        told = won * theirs / (ours + theirs)
        return due + self._sum(won, points - won), information + self._sum(told, told)

    def _sum(self, for_winners: Floats, for_losers: Floats) -> Floats:
        size = self._shape[0] * self._shape[1]
        sums = np.bincount(self._winners, for_winners, size)
        sums += np.bincount(self._losers, for_losers, size)
        return sums.astype(float, copy=False).reshape(self._shape)[:, :-1]


def learn_prior(clicks: Floats, exposure: Floats) -> Prior:
    """How alike this campaign's ads are: a Gamma, whose shape is weighed by marginal likelihood."""
    strengths = _STRENGTHS[:, None]
    rate = (clicks.sum() + 1) / (exposure.sum() + 2)
    # The leader has most of the traffic, so a plain mean would just be its rate.
    weights = strengths / (strengths + rate * exposure)
    means = ((weights @ clicks + 1) / (weights @ exposure + 1 / rate))[:, None]
    held = strengths / (strengths + means * exposure)
    likelihood = _STRENGTH_LOG_ODDS + (
        gammaln(strengths + clicks)
        - gammaln(strengths)
        + strengths * np.log(held)
        + clicks * np.log(held * means / strengths)
    ).sum(axis=1)
    belief = np.exp(likelihood - likelihood.max())
    belief /= belief.sum()
    strength = 1 / float(belief @ (1 / _STRENGTHS))
    return Prior(strength, strength / float(belief @ means[:, 0]))
