"""Telling an ad's own quality from what lifts or sinks all ads at once.

The model is clicks ≈ exposure × the period's level × the arm's quality. Levels are held near 1 as
firmly as the data allow: a steady campaign pools all its periods, and one with a daily tide or a
stalled click feed compares ads only within each period.
"""

from typing import NamedTuple

import numpy as np

from worker.core.table import Floats

# The prior strength, in clicks, of a level that does not move.
_STEADY = 1e5
# Beyond this many expected clicks, a period gains little more say in how much levels vary.
_CLICKS_FOR_HALF_WEIGHT = 100
# Levels are taken to vary only by what exceeds this many standard errors.
_NOISE_ALLOWED = 1.5
# A period is an outlier at three standard deviations, if it expects enough clicks to tell.
_OUTLIER_Z_SQUARED, _OUTLIER_MIN_CLICKS = 9, 5
_OUTLIER_LOOSENING, _LARGEST_VARIANCE = 10, 2
_NEWTON_STEPS = 3


class Tide(NamedTuple):
    levels: Floats
    qualities: Floats


def fit_tide(exposure: Floats, clicks: Floats) -> Tide:
    """Both arguments are periods × arms."""
    period_clicks = clicks.sum(axis=1)
    # Each arm gets one made-up click at the campaign's rate, so that every quality is above 0.
    arm_clicks = clicks.sum(axis=0) + 1
    one_click = (exposure.sum() + 1) / (period_clicks.sum() + 1)

    levels = np.ones(len(exposure))
    qualities = arm_clicks / (exposure.sum(axis=0) + one_click)
    prior_strength = _prior_strength(period_clicks, exposure @ qualities)
    if prior_strength.min() > _STEADY / 2:
        return Tide(levels, qualities)

    # Newton's method, since fitting levels and qualities in turn is slow when one ad dominates.
    levels = (period_clicks + prior_strength) / (exposure @ qualities + prior_strength)
    for _ in range(_NEWTON_STEPS):
        qualities = arm_clicks / (levels @ exposure + one_click)
        expected = exposure * qualities * levels[:, None]
        total = expected.sum(axis=1) + prior_strength * levels
        curvature = np.diag(total) - (expected / arm_clicks) @ expected.T
        levels *= np.exp(
            np.linalg.solve(curvature, period_clicks + prior_strength - total).clip(-1, 1)
        )
    return Tide(levels, arm_clicks / (levels @ exposure + one_click))


def _prior_strength(clicks: Floats, expected: Floats) -> Floats:
    """Per period, the weight in clicks with which its level is held at 1.

    That is one over the levels' variance: how much more periods differ than chance allows.
    """
    expected = expected + 1e-9
    # Capped weights let a short stall show beside long, calm periods.
    weights = expected / (expected + _CLICKS_FOR_HALF_WEIGHT)
    weights *= weights
    excess = ((clicks - expected) ** 2 - expected) / expected**2
    noise = np.sqrt(2 * ((weights / expected) ** 2).sum())
    variance = (weights @ excess - _NOISE_ALLOWED * noise) / weights.sum()
    # An outlier, such as a stall, gets a weak prior of its own. The other periods keep theirs.
    far_out = (excess * expected > _OUTLIER_Z_SQUARED) & (expected > _OUTLIER_MIN_CLICKS)
    variances = np.where(far_out, _OUTLIER_LOOSENING * excess, 0).clip(
        max(variance, 1 / _STEADY), None
    )
    prior_strength: Floats = 1 / np.minimum(variances, _LARGEST_VARIANCE)
    return prior_strength
