"""Dispersion: how many times more a comparison varies over time than chance alone would make it.

Real rates swing, and an ad that was up for a while would otherwise pass for a better one. Only the
difference between ads is measured, so a tide that lifts them all is no noise.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from worker.core.periods import DAY_SECONDS
from worker.core.table import Floats
from worker.model.evidence import Evidence
from worker.verdict.confidence import student_factor
from worker.verdict.exact_fit import ExactFit

# Before there is evidence, the dispersion is taken to be 1. That guess is worth this many degrees
# of freedom at first, and never fewer than the second.
_FIRST_TRUST, _LEAST_TRUST = 10, 2
# The total can also move for reasons that all ads share, so it vouches for no more than this.
_MOST_FROM_TOTALS = 2
# A period that should have had fewer clicks than this tells little of the dispersion.
_FEW_CLICKS = 4
# Before there is evidence, the daily cycle in the total has about this variance.
_TIDE_VARIANCE = 0.1
# The lead, in logarithms, that one swing may give an ad, and about how many clicks fall in one.
_SWING, _CLICKS_IN_A_SWING = 0.6, 300
# This many times as many may do so if they came within about this time, and again after a change.
_MORE_CLICKS, _SHORT_SECONDS = 3.5, 600
_NEAR_ZERO = 1e-9


class Dispersion(NamedTuple):
    measured: float
    freedom: float

    @classmethod
    def of(cls, residuals: Floats, variances: Floats, trust: float = _FIRST_TRUST) -> Self:
        """Both are periods × comparisons, in clicks. The variances are those of chance alone.

        `trust` is the degrees of freedom of the guess that the dispersion is 1.
        """
        variances = variances + _NEAR_ZERO
        # A long period shows slow swings best, but there are few long ones to go by.
        weights = variances / np.sqrt(variances + _FEW_CLICKS)
        # The mean follows a period closely if that has most of the evidence.
        shares = variances / variances.sum(axis=0)
        left, residuals = 1 - shares, residuals - shares * residuals.sum(axis=0)
        expected = (weights * left).sum() + _NEAR_ZERO
        ratio = (weights * residuals**2 / variances).sum() / expected
        freedom = expected**2 / ((weights**2 * (left + 0.5 / variances)).sum() + _NEAR_ZERO)
        # The more the counts disagree with the guess, the less it counts.
        guessed = max(trust / max(ratio * min(freedom, 1), 1), _LEAST_TRUST)
        total = freedom + guessed
        return cls(float((freedom * ratio + guessed) / total), float(total))

    @classmethod
    def between_ads(cls, fit: ExactFit, by_chance: Floats, changed_at: float) -> Self:
        """`by_chance` is how each ad's clicks would vary at a steady rate, against Poisson's.

        Once a bandit has settled, its ads seldom meet. But an ad's swings show in the campaign's
        total too, so the steadier that has been, the more the guess is trusted.
        """
        # The residuals add up to zero, so those of the best-known ad repeat the others'.
        others = np.arange(len(by_chance)) != fit.information.sum(axis=0).argmax()
        is_after = (fit.evidence.ends > changed_at)[:, None]

        def split(each: Floats) -> Floats:
            """A change is no noise, so the periods before and after it each get their own mean."""
            return np.hstack([each * ~is_after, each * is_after])

        totals = cls.of(*_around_the_tide(fit, by_chance))
        residuals, variances = fit.residuals[:, others], (fit.information * by_chance)[:, others]
        trust = totals.freedom / max(totals.measured, 1) ** 4
        found = cls.of(split(residuals), split(variances), trust)
        # Among many looks, some find too little by chance. An unsteady total rules those out,
        # unless a change explains it.
        least = min(totals.for_ranges, _MOST_FROM_TOTALS) if is_after.all() else 0
        return found._replace(measured=max(found.measured, least))

    @property
    def for_ranges(self) -> float:
        """An excess that is within its own standard error is left out, as on steady traffic."""
        excess = max(self.measured - 1, 0)
        return 1 + max(excess - 2 / self.freedom / (excess + _NEAR_ZERO), 0)

    @property
    def for_claims(self) -> float:
        return max(self.measured * float(student_factor(self.freedom)), 1)


def _around_the_tide(fit: ExactFit, by_chance: Floats) -> tuple[Floats, Floats]:
    """Each period's clicks less those of the daily cycle that fits best, and their variance."""
    evidence = fit.evidence
    clicks, due = evidence.clicks.sum(axis=1), evidence.exposure * fit.qualities
    # The first period began before the campaign did, so the hours of its shows are not known.
    clicks[0] = due[0] = 0
    due *= clicks.sum() / (due.sum() + _NEAR_ZERO)
    due, variances = due.sum(axis=1), due @ by_chance
    angles = np.pi * (evidence.starts + evidence.ends) / DAY_SECONDS
    damping = np.sinc((evidence.ends - evidence.starts) / DAY_SECONDS)
    waves = np.array([np.ones(len(due)), damping * np.sin(angles), damping * np.cos(angles)])
    precision = (waves * due) @ waves.T + np.eye(len(waves)) / _TIDE_VARIANCE
    level = 1 + np.linalg.solve(precision, waves @ (clicks - due)) @ waves
    return (clicks - due * level)[:, None], (variances * level.clip(_TIDE_VARIANCE))[:, None]


def unseen_swing(evidence: Evidence, changed_at: float, per_click: float) -> float:
    """The lead that proves nothing yet. No dispersion shows a swing that has lasted all along.

    Under another goal, one of the evidence's clicks stands for `per_click` baskets.
    """
    is_after = evidence.ends > changed_at
    seconds = evidence.ends[-1] - max(evidence.starts[0], changed_at)
    doubts = 1 / (1 + (seconds / _SHORT_SECONDS) ** 2) + (not is_after.all())
    clicks = per_click * evidence.clicks[is_after].sum()
    return _SWING * math.exp(-((clicks / (_CLICKS_IN_A_SWING * _MORE_CLICKS**doubts)) ** 2))
