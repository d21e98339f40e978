"""The shapes that a change can have over time. Each is 0 before the change, and 1 by now.

There is a step at the start of each period. Ads also wear slowly, so a few ramps follow, each of
which rises with the ad's own shows.
"""

import numpy as np

from worker.core.table import Floats

RAMP_STARTS = np.array([0, 0.5, 0.8])
"""As shares of the ad's exposure."""


class Shapes:
    """Its methods turn periods × columns into shapes × columns, for any axes before those."""

    def __init__(self, exposure: Floats) -> None:
        used = (exposure.cumsum(axis=0) - exposure / 2) / (exposure.sum(axis=0) + 1e-9)
        starts = RAMP_STARTS[:, None, None]
        self._ramps = np.maximum(used - starts, 0) / (1 - starts)

    def sums(self, values: Floats, power: int = 1) -> Floats:
        """Of the values times each shape, or times a power of it."""
        ramps = (values[..., None, :, :] * self._ramps**power).sum(axis=-2)
        return np.concatenate([_since(values), ramps], axis=-2)

    def quadratic_forms(self, values: Floats, matrices: Floats) -> Floats:
        """xᵀMx for each of the matrices, where x is the values times a shape."""
        onwards = matrices * (2 - np.tri(len(values)) - np.tri(len(values), k=-1))
        ramps = self._ramps * values
        of_ramps = (ramps * (matrices[:, None] @ ramps)).sum(axis=-2)
        return np.concatenate([_since(values * (onwards @ values)), of_ramps], axis=-2)


def _since(values: Floats) -> Floats:
    return values[..., ::-1, :].cumsum(axis=-2)[..., ::-1, :]
