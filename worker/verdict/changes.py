"""Leaving out what came before an ad's rate changed, so that the new best ad can win."""

import math

import numpy as np

from worker.core.table import Floats
from worker.model.change import trace_history
from worker.model.evidence import Evidence

# An ad's latest shows are this part of its own, and they have moved if they are this many standard
# deviations from the rest. With a smaller variance than the last, in clicks, they are not tested.
_LATEST_PART, _MOVED, _LEAST_VARIANCE = 0.2, 3.0, 5


def since_changes(whole: Evidence) -> tuple[Evidence, float]:
    """The evidence after each ad's last proven change, and the time of the latest change."""
    evidence = trace_history(whole).evidence
    is_cut = (evidence.exposure != whole.exposure).any(axis=1)
    return evidence, float(whole.ends[is_cut].max(initial=-math.inf))


def latest_range(evidence: Evidence, dispersion: Floats) -> Floats:
    """The ends of an interval × arms: each ad's latest rate over its whole one, or 1 if steady.

    A fall in the ad that has most of the traffic looks like a fall in all, so it can go unproven
    for long. Either way, the ad's rate is no longer its average.
    """
    exposure = evidence.exposure.sum(axis=0) + 1e-9
    is_latest = evidence.exposure.cumsum(axis=0) > (1 - _LATEST_PART) * exposure
    part = (evidence.exposure * is_latest).sum(axis=0) / exposure
    clicks, due = (evidence.clicks * is_latest).sum(axis=0), part * evidence.clicks.sum(axis=0)
    variance = due * (1 - part)
    has_moved = (variance >= _LEAST_VARIANCE) & (
        (clicks - due) ** 2 > _MOVED**2 * variance * dispersion
    )
    reach = 1.96 * np.sqrt(dispersion / (clicks + 1))
    return np.where(has_moved, (clicks + 1) / (due + 1) * np.exp([-reach, reach]), 1)
