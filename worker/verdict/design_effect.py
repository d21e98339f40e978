"""The design effect: how many times more a rate varies because its shows share users.

A user keeps one ad and one side of the holdout, so a few heavy users can carry a rate. No user is
stored. But each belongs to one cohort, and so the cohorts are independent samples of the rate.
"""

import numpy as np

from worker.core.table import Floats, Table
from worker.core.users import COHORTS
from worker.verdict.confidence import student_factor

_FEWEST_DEGREES_OF_FREEDOM = 1
_NEAR_ZERO = 1e-9


def design_effects(cohorts: Table, dimension: str, shown: Floats, dispersion: Floats) -> Floats:
    """Per group of the dimension, from its `shown` in all, with or without a user.

    `dispersion` is what each group would have if no user came twice.
    """
    effects = np.ones(len(shown))
    if not len(cohorts):
        return effects
    groups, group = np.unique(cohorts[dimension], return_inverse=True)
    cell, size = group * COHORTS + cohorts["cohort"] - 1, len(groups) * COHORTS
    shows, clicks = (
        np.bincount(cell, cohorts[measure], size).reshape(-1, COHORTS).clip(0) + _NEAR_ZERO
        for measure in ("shown", "clicks")
    )
    total = shows.sum(axis=1)
    rate, shares = clicks.sum(axis=1) / total, shows / total[:, None]
    # The jackknife, unlike plain residuals, sees a cohort that is so large that it sets the rate.
    moves = (clicks - rate[:, None] * shows) / np.maximum(1 - shares, _NEAR_ZERO)
    variance = (moves**2).sum(axis=1) * (1 - 1 / COHORTS)
    independent = total * rate * np.maximum(dispersion[groups] - rate, _NEAR_ZERO)
    # Cohorts of equal size give 31 degrees of freedom, and unequal ones fewer.
    unevenness = (shares**2).sum(axis=1)
    freedom = np.maximum(1 / unevenness - 1, _FEWEST_DEGREES_OF_FREEDOM)
    found = np.maximum(variance / independent, 1) * student_factor(freedom)
    # At worst, all the shows of a cohort tell as much as one.
    found = np.minimum(found, np.maximum(total * unevenness, 1))
    effects[groups] += (found - 1) * total / np.maximum(shown[groups], total)
    return effects
