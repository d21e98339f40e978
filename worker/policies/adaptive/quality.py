"""Each ad's quality, from who got the clicks on like traffic.

The model is clicks ≈ exposure × the period's level × the arm's quality. Every period has a level of
its own for each line-up of active ads, so no tide, outage or pause can favour an ad. A duel is the
same, with a level for its pair. smoothing.py adds what the levels themselves tell.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from worker.core.table import Floats
from worker.policies.adaptive.evidence import Duels, Evidence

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


def compare(evidence: Evidence) -> Comparison:
    exposure, clicks = evidence.open_exposure, evidence.open_clicks
    typical = (evidence.clicks.sum() + 1) / (evidence.exposure.sum() + 2)
    qualities = (clicks.sum(axis=0) + _MADE_UP_CLICKS) / (
        exposure.sum(axis=0) + _MADE_UP_CLICKS / typical
    )
    stratum_clicks, clicks = clicks.sum(axis=1, keepdims=True), evidence.by_period(clicks)
    duels = _DuelFit(evidence.duels, clicks.shape) if len(evidence.duels.points) else None
    clicks = clicks + duels.wins if duels else clicks
    arm_clicks = clicks.sum(axis=0) + _MADE_UP_CLICKS

    for steps_left in reversed(range(_STEPS + 1)):
        expected = exposure * qualities
        share = expected / (expected.sum(axis=1, keepdims=True) + _NEAR_ZERO)
        due = share * stratum_clicks
        due, information = evidence.by_period(due), evidence.by_period(due * (1 - share))
        if duels:
            due, information = duels.added_to(due, information, qualities)
        if steps_left:
            made_up = _MADE_UP_CLICKS * qualities / typical
            step = (arm_clicks - due.sum(axis=0) - made_up) / (information.sum(axis=0) + made_up)
            qualities = qualities * (1 + step).clip(0.3, 3) ** _STEP_LENGTH
    # Only ratios are known so far. The scale is the one that makes the mean level 1.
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
