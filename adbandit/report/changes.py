"""Leaving out what came before an ad's rate changed, so that the new best ad can win."""

import numpy as np
from scipy.special import chdtri

from adbandit.report.quality_fit import QualityFit
from worker.core.table import Floats
from worker.policies.adaptive.change import deviance, trace_history
from worker.policies.adaptive.evidence import Evidence

# The chance of a false step at one look, which is shared among all the periods and ads tried.
_RISK = 0.001
# A side of a step with less information than this tells too little to be worth a test.
_LEAST_INFORMATION = 5
_MOST_STEPS = 3
# A report suspects wear sooner than the policy, since a doubt costs it only a wider interval.
_CLICKS_PER_WEAR = 50_000
# It heeds the changes that have this chance.
_LIKELY = 0.8
# An ad's latest shows are this part of its own, and they have moved if they are this many standard
# deviations from the rest.
_LATEST_PART, _MOVED = 0.2, 2.0


def since_changes(evidence: Evidence) -> tuple[Evidence, Floats]:
    """After the changes that the policy has proven, and the variance that a likely one adds."""
    evidence, _, doubt, _ = trace_history(evidence, _CLICKS_PER_WEAR)
    return evidence, np.where(doubt.chance > _LIKELY, doubt.shift**2, 0)


def since_steps(fit: QualityFit, dispersion: float) -> QualityFit:
    """After any clear step in an ad's share of the clicks.

    The policy waits to learn whether one ad fell or another rose. A ranking need not.
    """
    for _ in range(_MOST_STEPS):
        before = fit.information.cumsum(axis=0)
        total = before[-1] + 1e-9
        surplus = fit.residuals.cumsum(axis=0)
        surplus -= surplus[-1] * before / total
        information = before * (1 - before / total)
        tried = information >= _LEAST_INFORMATION
        # Unlike a squared z-score, the Poisson deviance allows for the long tail of small counts.
        squares = tried * deviance(surplus, information.clip(1))
        if squares.max() < chdtri(1, _RISK / (tried.sum() + 1)) * max(dispersion, 1):
            break
        period, arm = divmod(int(squares.argmax()), squares.shape[1])
        fit = QualityFit(fit.evidence.without(arm, before=period + 1))
    return fit


def latest_range(evidence: Evidence, dispersion: Floats) -> Floats:
    """The ends of an interval × arms: each ad's latest rate over its whole one, or 1 if steady.

    A fall in the ad that has most of the traffic looks like a fall in all, so it can go unproven
    for long. Either way, the ad's rate is no longer its average.
    """
    exposure = evidence.exposure.sum(axis=0) + 1e-9
    is_latest = evidence.exposure.cumsum(axis=0) > (1 - _LATEST_PART) * exposure
    part = (evidence.exposure * is_latest).sum(axis=0) / exposure
    clicks, due = (evidence.clicks * is_latest).sum(axis=0), part * evidence.clicks.sum(axis=0)
    variance = due * (1 - part)
    has_moved = (variance >= _LEAST_INFORMATION) & (
        (clicks - due) ** 2 > _MOVED**2 * variance * dispersion
    )
    reach = 1.96 * np.sqrt(dispersion / (clicks + 1))
    return np.where(has_moved, (clicks + 1) / (due + 1) * np.exp([-reach, reach]), 1)
