"""What the campaign's total of clicks says about a change.

When the leading ad wears out, the total falls. It also falls in the evening, and when the click
feed is down. So the tide is a Gaussian process, and how much it moves by itself is learned.
"""

from typing import NamedTuple, Self

import numpy as np

from worker.core.periods import DAY_SECONDS
from worker.core.table import Floats
from worker.model.evidence import Evidence
from worker.model.regression import inverse_root
from worker.model.shapes import Shapes

# The kinds of campaign: steady, with a daily tide, restless and erratic. Each has a prior chance,
# and the variances of its daily cycle, its slow drift and its quick drift.
_KINDS = np.array(
    [[0.97, 0, 0, 0], [0.024, 0.1, 0.002, 0], [0.004, 0.1, 0.05, 0], [0.002, 0.1, 0.05, 0.3]]
)
DAILY_VARIANCE = _KINDS[1, 1]
_DRIFT_SECONDS = (3 * 3600, 600)
# Beyond this many of its time scales a drift is forgotten. Smaller numbers would be slow to use.
_FORGOTTEN = 30
# No total is trusted beyond this variance, however many clicks it has.
_LEAST_NOISE = 4e-4


class Weighed(NamedTuple):
    """The evidence for each change in log rate, as kinds of campaign × shapes × columns."""

    log_chances: Floats
    """Per kind, if nothing has changed. They need not add up."""
    score: Floats
    information: Floats


class TideReadings(NamedTuple):
    """Each period's total of clicks, as a noisy reading of its tide."""

    tides: Floats
    """Near their mean, which is zero, they move as logarithms do."""
    noise: Floats
    """The covariance of the errors in those readings."""
    shares: Floats
    """Periods × arms, of the clicks that are due."""

    @classmethod
    def of(cls, clicks: Floats, due: Floats, information: Floats) -> Self:
        """`due` is what each arm's quality expects, and `information` is about that quality."""
        clicks, expected = clicks.sum(axis=1), due.sum(axis=1)
        shares = due / (expected[:, None] + 1e-9)
        expected = expected * (clicks.sum() + 1) / (expected.sum() + 1) + 1e-3
        # Square roots give counts an even noise.
        tides = 2 * (np.sqrt(clicks + 3 / 8) - np.sqrt(expected + 3 / 8)) / np.sqrt(expected)
        # An error in an ad's quality is an error in every period in which the ad was shown.
        noise = (shares / (information + 1)) @ shares.T + np.diag(1 / expected + _LEAST_NOISE)
        return cls(tides, noise, shares)


class Tide:
    def __init__(self, evidence: Evidence) -> None:
        starts, ends = evidence.starts[: evidence.settled], evidence.ends[: evidence.settled]
        starts, ends = starts - starts[0], ends - starts[0]
        drifts = (drift(starts / seconds, ends / seconds) for seconds in _DRIFT_SECONDS)
        processes = np.array([daily_cycle(starts, ends), *drifts])
        self._covariances = 1 + np.tensordot(_KINDS[:, 1:], processes, 1)

    def allow_step(self, period: int) -> None:
        """A step seldom falls between two periods, so its neighbours may have a part of it."""
        for start in range(max(period - 1, 0), period + 2):
            self._covariances[:, start:, start:] += 1

    def weigh(self, totals: TideReadings, shapes: Shapes) -> Weighed:
        roots = np.array([inverse_root(each) for each in self._covariances + totals.noise])
        precisions = roots.swapaxes(1, 2) @ roots
        surprises = precisions @ totals.tides
        fit = np.log(np.einsum("kii->ki", roots)).sum(axis=1) - surprises @ totals.tides / 2
        shares = np.column_stack([totals.shares, totals.shares.sum(axis=1)])
        score = shapes.sums(surprises[:, :, None] * shares)
        return Weighed(
            fit + np.log(_KINDS[:, 0]), score, shapes.quadratic_forms(shares, precisions)
        )

    def covariance(self, chances: Floats) -> Floats:
        """Of the periods' tides, where each kind of campaign has this chance."""
        covariance: Floats = np.einsum("k,kij->ij", chances, self._covariances)
        return covariance


def daily_cycle(starts: Floats, ends: Floats) -> Floats:
    """The covariance of a sine wave's means over the periods."""
    damping = np.sinc((ends - starts) / DAY_SECONDS)
    phases = np.pi * (starts + ends) / DAY_SECONDS
    waves = damping * np.array([np.cos(phases), np.sin(phases)])
    covariance: Floats = waves.T @ waves
    return covariance


def drift(starts: Floats, ends: Floats) -> Floats:
    """The covariance of an Ornstein-Uhlenbeck process's means over the periods."""
    lengths = ends - starts
    at_edge = -np.expm1(-lengths) / lengths
    gaps = np.maximum(starts[:, None] - ends, starts - ends[:, None]).clip(0, _FORGOTTEN)
    covariance: Floats = np.outer(at_edge, at_edge) * np.exp(-gaps)
    np.fill_diagonal(covariance, 2 * (1 - at_edge) / lengths)
    return covariance
