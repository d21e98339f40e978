"""The Cressie-Read interval for a policy's value, from importance weights.

It follows Karampatziakis, Langford and Mineiro (2020), "Empirical likelihood for contextual
bandits", with the divergence that has a closed form. The log's n rows are joined by one that was
not seen, with the weight and the reward that would matter most. These N = n + 1 rows may then be
given any masses q for which

    Σ q = 1,    Σ q·w = 1,    Σ (N·q − 1)² ≤ the least that is possible + Δ,

where Δ is the 95% point of F(1, n). The interval is the range of Σ q·w·r. Any true importance
weights meet the second condition. It is what notices that heavy rows are missing from a log, which
a normal interval cannot.
"""

import math
from typing import NamedTuple, Self

from scipy.special import fdtri

from worker.core.table import Floats

_CONFIDENCE = 0.95
# Below this, the variance of the weights is only rounding error.
_NO_VARIANCE = 1e-12


class Sums(NamedTuple):
    """Over rows with a weight w, and a weighted reward y = w·r."""

    rows: float
    w: float
    ww: float
    y: float
    wy: float
    yy: float

    @classmethod
    def of(cls, weights: Floats, rewards: Floats, rows: int) -> Self:
        """Those of the `rows` that are not listed have a weight of zero."""
        w, y = weights, weights * rewards
        return cls(rows, *map(float, (w.sum(), w @ w, y.sum(), w @ y, y @ y)))

    @property
    def self_normalised(self) -> float:
        return self.y / self.w

    @property
    def effective_rows(self) -> float:
        """Kish's: so many rows of equal weight would tell as much."""
        return self.w**2 / self.ww if self.ww else 0.0


class _Fit(NamedTuple):
    """The regression of y on w, over the rows and one unseen row."""

    value: float
    """At w = 1."""
    residual_variance: float
    divergence: float
    """The least with which the weights average 1."""


def cressie_read(sums: Sums, heaviest: float, lowest: float, highest: float) -> tuple[float, float]:
    """The unseen row has a weight up to `heaviest`, and a reward from `lowest` to `highest`."""
    allowance = float(fdtri(1, sums.rows, _CONFIDENCE))
    # The unseen row fits best on the side where the weights fall short of averaging 1.
    likeliest = heaviest if sums.w < sums.rows else 0
    limit = _fit(sums, likeliest, 0).divergence + allowance

    def ends(reward: float, side: int) -> list[float]:
        fits = (_fit(sums, weight, reward) for weight in (0, heaviest))
        return [
            value + side * math.sqrt((limit - divergence) * variance / (sums.rows + 1))
            for value, variance, divergence in fits
            if divergence <= limit
        ]

    return min(ends(lowest, -1)), max(ends(highest, 1))


def _fit(sums: Sums, weight: float, reward: float) -> _Fit:
    count, y = sums.rows + 1, weight * reward
    mean_w, mean_y = (sums.w + weight) / count, (sums.y + y) / count
    variance_w = max((sums.ww + weight**2) / count - mean_w**2, _NO_VARIANCE)
    variance_y = (sums.yy + y**2) / count - mean_y**2
    covariance = (sums.wy + weight * y) / count - mean_w * mean_y
    slope = covariance / variance_w
    return _Fit(
        mean_y + slope * (1 - mean_w),
        max(variance_y - slope * covariance, 0),
        count * (1 - mean_w) ** 2 / variance_w,
    )
