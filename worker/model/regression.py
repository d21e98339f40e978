"""Bayesian linear regression for several ads at once.

An ad's effects are shared ones plus its own tastes. Effects come in groups, and each group has one
prior variance for the shared effects and one for the tastes, which are learned.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from worker.core.table import Column, Floats, Ints
from worker.model.relevance import taste_variances

# Before there is evidence, in units of an ad's rate: the variance of a shared effect, and that of
# tastes over all groups together. More attributes do not make viewers more different.
_SHARED_VARIANCE, _VARIANCE_OF_ALL_TASTES = 0.05, 0.05
# Those first variances count as this many effects that were measured exactly.
_EFFECTS_MADE_UP = 0.4
_NUMBERS_AT_ONCE = 250_000


class Posterior(NamedTuple):
    effects: Floats
    """Arms × effects, with the shared ones included."""
    roots: Floats
    """Per arm, R such that its effects have the covariance RᵀR, given the shared ones."""
    variances: Floats
    """Better prior variances than those that it was given, as 2 × groups."""


def first_variances(groups: int) -> Floats:
    """Of a group's shared effects, and of its tastes."""
    return np.array([_SHARED_VARIANCE, _VARIANCE_OF_ALL_TASTES / groups])


def few_arms(array: Column) -> list[slice]:
    """Parts of an array that goes by arm, each small enough to make several more of its size."""
    step = max(_NUMBERS_AT_ONCE // array[0].size, 1)
    return [slice(first, first + step) for first in range(0, len(array), step)]


def regress(
    information: Floats, scores: Floats, groups: Ints, variances: Floats, sparse: bool = False
) -> Posterior:
    """`information` is XᵀX and `scores` is Xᵀy per arm, both over the noise's variance.

    With `sparse`, most groups are expected to have no tastes at all.
    """
    shared_precision, precision = 1 / variances[:, groups]
    roots, alone, unsure = np.empty_like(information), np.empty_like(scores), np.empty_like(scores)
    summed, prior = np.zeros(information.shape[1:]), np.diag(precision)
    for some in (parts := few_arms(information)):
        roots[some] = [inverse_root(each) for each in information[some] + prior]
        covariances = roots[some].swapaxes(1, 2) @ roots[some]
        alone[some] = (covariances @ scores[some, :, None])[:, :, 0]
        summed += covariances.sum(axis=0)
    # With the tastes integrated out, what is left is a regression for the shared effects.
    left = np.diag(shared_precision + len(scores) * precision)
    shared_covariance = np.linalg.inv(left - precision[:, None] * summed * precision)
    shared = shared_covariance @ (precision * alone.sum(axis=0))
    effects = np.empty_like(scores)
    for some in reversed(parts):
        # The last part's covariances are still at hand, and for most campaigns it is the only one.
        if some != parts[-1]:
            covariances = roots[some].swapaxes(1, 2) @ roots[some]
        pull = covariances * precision
        effects[some] = alone[some] + pull @ shared
        pull -= np.eye(len(groups))
        unsure[some] = np.einsum("aii->ai", covariances)
        unsure[some] += ((pull @ shared_covariance) * pull).sum(axis=2)
    tastes = effects - shared

    # MacKay's update: a group's squared effects, over how many of them the data have pinned down.
    pinned = 1 - np.diag(shared_covariance) * shared_precision, (1 - unsure * precision).sum(axis=0)
    squares = shared**2, (tastes**2).sum(axis=0)
    squared, counted = (
        np.array([np.bincount(groups, x) for x in each]) for each in (squares, pinned)
    )
    made_up = _EFFECTS_MADE_UP * first_variances(variances.shape[1])[:, None]
    better = (squared + made_up) / (counted.clip(0) + _EFFECTS_MADE_UP)
    if sparse:
        # A taste's posterior less its prior is what the data say of it.
        better[1] = taste_variances((1 / unsure - precision).clip(0), tastes / unsure, groups)
    return Posterior(effects, roots, better)


def inverse_root(matrix: Floats) -> Floats:
    """A triangular R, such that RᵀR is the inverse of this positive definite matrix."""
    lower, _ = dpotrf(matrix, lower=True)
    root: Floats = dtrtri(lower, lower=True, overwrite_c=True)[0]
    return root
