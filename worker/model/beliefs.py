"""The chance that each arm has the highest rate, by numerical integration.

Textbook Thompson sampling draws a rate per arm and takes the highest, and so never learns the
probability of its own choice. Integrating gives that probability, and the draw is made from it.
"""

import numpy as np

from worker.core.plan import TINY, Beliefs
from worker.core.table import Floats

# On the scale asin(sqrt(rate)) a Beta is close to a bell, whatever its mean, so these multiples
# of its spread make a good grid.
_SPREADS = np.sinh(np.linspace(-1.6, 1.6, 24)) * 2.3
# With many arms, only this many get grid points of their own.
_RESOLVED_BELIEFS = 8
_SHARED_RANKS = 1 - np.linspace(1, 0, 96) ** 2
_SMALL_MEAN, _HIGHEST_MEAN = 1e-3, 0.5
# This keeps exp() and the products after it out of subnormal numbers, which are many times slower.
_LOWEST_LOG_DENSITY = -200


def betas(alpha: Floats, beta: Floats, weights: Floats | None = None) -> Beliefs:
    """Per arm, a Beta(alpha, beta); or with `weights`, a mixture of one Beta from each row."""
    edges = _grid(alpha.ravel(), beta.ravel())
    middles = (edges[1:] + edges[:-1]) / 2
    exponents = np.empty((alpha.size, 2))
    exponents[:, 0], exponents[:, 1] = alpha.ravel(), beta.ravel()
    mass = (2 * exponents - 1) @ np.log([np.sin(middles), np.cos(middles)])
    mass -= mass.max(axis=1, keepdims=True)
    np.exp(np.maximum(mass, _LOWEST_LOG_DENSITY, out=mass), out=mass)
    mass *= edges[1:] - edges[:-1]
    mass *= ((1 if weights is None else weights.ravel()) / mass.sum(axis=1))[:, None]
    if weights is not None:
        mass = mass.reshape(*weights.shape, -1).sum(axis=0)
    below = mass.cumsum(axis=1) - mass / 2 + TINY
    return Beliefs(np.log(below), (mass / below).T)


def betas_around(rates: Floats, clicks: Floats, weights: Floats) -> Beliefs:
    """With these means, as sure as so many clicks make them."""
    # Rates that are estimated on like traffic can pass 1. Only their ratios matter.
    rates = rates / max(rates.max() / _HIGHEST_MEAN, 1)
    return betas(clicks, clicks * (1 - rates) / rates, weights)


def chances_of_best(rates: Floats, variances: Floats) -> Floats:
    """From rates, and the variances of their logarithms."""
    # A Beta with a mean as low as this is a Gamma.
    misses = rates.max() / rates / variances / _SMALL_MEAN
    return betas(1 / variances, misses).chance_of_best(np.ones(len(rates), bool))


def _grid(alpha: Floats, beta: Floats) -> Floats:
    total = alpha + beta
    points = np.arcsin(np.sqrt(alpha / total))[:, None] + 0.5 / np.sqrt(total)[:, None] * _SPREADS
    if len(points) > _RESOLVED_BELIEFS + len(_SHARED_RANKS) // len(_SPREADS):
        # The narrowest beliefs need points of their own. The rest share theirs, more finely
        # towards the top, where the contest is decided.
        narrowest = points[np.argsort(-total)[:_RESOLVED_BELIEFS]]
        pooled = np.sort(points, axis=None)
        shared = pooled[(_SHARED_RANKS * (len(pooled) - 1)).astype(int)]
        points = np.concatenate([narrowest.ravel(), shared])
    edges = np.sort(points, axis=None).clip(0, np.pi / 2)
    distinct: Floats = edges[np.append(True, edges[1:] > edges[:-1])]
    return distinct
