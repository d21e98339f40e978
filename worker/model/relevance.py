"""How much tastes differ in each group of effects.

In most attributes they do not differ at all, and every such attribute that keeps a little variance
adds noise to the choice. So the prior is a spike and a slab: a group matters or it does not. The
groups also share one question, which is whether the campaign's viewers differ in taste at all.
"""

import numpy as np

from worker.core.table import Floats, Ints

# Candidates for a group's variance, in units of an ad's rate. The first stands for none.
_VARIANCES = np.array([0.0003, 0.01, 0.03, 0.1, 0.3, 1])
_CHANCES_IF_IT_MATTERS = np.array([0, 0.13, 0.4, 0.4, 0.06, 0.01])
# The kinds of campaign: without tastes and with. Each has a prior chance, and a usual number of
# groups that matter. It is not a share, since more attributes do not make viewers more different.
_CHANCES_OF_KINDS, _GROUPS_THAT_MATTER = np.array([0.3, 0.7]), np.array([0.1, 3])
# This keeps exp() out of subnormal numbers.
_LOWEST_LOG_CHANCE = -200


def taste_variances(information: Floats, scores: Floats, groups: Ints) -> Floats:
    """Each group's posterior mean, from what the data alone say of the tastes, arms × effects."""
    variances = _VARIANCES[:, None, None]
    spread = 1 + information * variances
    fits = (scores**2 * variances / spread - np.log(spread)).sum(axis=1) / 2
    fits = np.column_stack([np.bincount(groups, each) for each in fits])
    likelihood = np.exp(np.maximum(fits - fits.max(axis=1, keepdims=True), _LOWEST_LOG_CHANCE))

    matters = _GROUPS_THAT_MATTER / (_GROUPS_THAT_MATTER + len(fits))
    priors = np.outer(matters, _CHANCES_IF_IT_MATTERS)
    priors[:, 0] = 1 - matters
    evidence = priors @ likelihood.T
    log_kinds = np.log(_CHANCES_OF_KINDS) + np.log(evidence).sum(axis=1)
    kinds = np.exp(np.maximum(log_kinds - log_kinds.max(), _LOWEST_LOG_CHANCE))
    means: Floats = kinds @ ((priors * _VARIANCES) @ likelihood.T / evidence) / kinds.sum()
    return means
