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


def critical_z(variance: ArrayLike, effect: float, risk: float = RISK) -> Floats:
    """Robbins's normal mixture: a z-score of no effect passes this, at any look, with this risk.

    It is lowest where an `effect` of that size is about to be proven.
    """
    ratio = effect**2 / np.asarray(variance)
    z: Floats = np.sqrt((1 + 1 / ratio) * (np.log1p(ratio) - 2 * np.log(risk)))
    return z


def student_factor(freedom: ArrayLike) -> Floats:
    """By how much a claim must raise a variance that rests on so many degrees of freedom."""
    factor: Floats = (stdtrit(freedom, ndtr(USUAL_Z)) / USUAL_Z) ** 2
    return factor
