"""Confidence that holds however often one looks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, stdtrit

from worker.core.table import Floats

RISK = 0.05
"""The chance of a false claim, over all the looks at one campaign."""
USUAL_Z = 3
"""A claim takes a z-score of about this."""


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def log_mixture_ratio(z_squared: Floats, variance: Floats, effect: ArrayLike) -> Floats:
    """Robbins's likelihood ratio, of a normal prior with this standard deviation against no effect.

    With no effect, the chance that it ever passes 1 ÷ risk is at most that risk.
    """
    ratio = np.square(effect) / variance
    logs: Floats = (z_squared * ratio / (1 + ratio) - np.log1p(ratio)) / 2
    return logs


def critical_z(variance: ArrayLike, effect: float) -> Floats:
    """Where that ratio is 1 ÷ RISK. It is lowest where such an `effect` is about to be proven."""
    ratio = effect**2 / np.asarray(variance)
    z: Floats = np.sqrt((1 + 1 / ratio) * (np.log1p(ratio) - 2 * np.log(RISK)))
    return z


def student_factor(freedom: ArrayLike) -> Floats:
    """By how much a claim must raise a variance that rests on so many degrees of freedom."""
    factor: Floats = (stdtrit(freedom, ndtr(USUAL_Z)) / USUAL_Z) ** 2
    return factor
