"""Each ad's clicks and exposure, with the tide of each period taken out.

Who got the clicks says nothing of an ad that has the traffic to itself, so a leader would keep its
early luck for good. But the tide moves only so fast. If the total does not rise as a new leader's
quality promised, that quality was too high. So the periods' tides are smoothed: in a steady
campaign they come out all the same, and in an erratic one each is as its own clicks have it.
"""

import numpy as np

from worker.core.table import Floats
from worker.model.change import SinceChanges
from worker.model.evidence import Evidence
from worker.model.regression import inverse_root
from worker.model.tide import TideReadings

_NEAR_ZERO = 1e-9


def smoothed_counts(history: SinceChanges) -> tuple[Floats, Floats]:
    """Per arm, the clicks and exposure that would tell as much if the tide were known."""
    evidence, comparison, _, tide = history
    qualities, information = comparison.qualities, comparison.information.sum(axis=0)
    if not len(evidence.starts):
        return 0 * qualities, 0 * qualities
    # Only open impressions are smoothed. The others may have had keener viewers, so they count by
    # their duels, which are the rest of the comparison.
    clicks, due = evidence.by_period(evidence.open_clicks), _due_by_period(evidence, qualities)
    own_tides = clicks.sum(axis=1) / (due.sum(axis=1) + _NEAR_ZERO)
    won = comparison.clicks.sum(axis=0) - clicks.sum(axis=0)
    due_in_duels = np.maximum(comparison.due.sum(axis=0) - own_tides @ due, 0)

    tides, covariance = _smoothed(TideReadings.of(clicks, due, information), tide)
    due = due * tides[:, None] * (clicks.sum() + 1) / (due.sum() + 1)
    counted = _share_counted(due, information, covariance)
    return (
        counted * clicks.sum(axis=0) + won,
        (counted * due.sum(axis=0) + due_in_duels) / qualities,
    )


def _due_by_period(evidence: Evidence, qualities: Floats) -> Floats:
    """At a tide of 1. Within a period, each line-up keeps the tide that its own clicks show."""
    due = evidence.open_exposure * qualities
    if len(evidence.strata) == len(evidence.starts):
        return due
    both = np.column_stack([evidence.open_clicks.sum(axis=1), due.sum(axis=1)]) + _NEAR_ZERO
    seen, expected = (both / evidence.by_period(both)[evidence.strata]).T
    return evidence.by_period(due * (seen / expected)[:, None])


def _smoothed(totals: TideReadings, tide: Floats) -> tuple[Floats, Floats]:
    """The posterior of the periods' tides: over their mean, and the covariance of their logs."""
    # A period that is not settled may lack clicks, so its tide is free.
    prior = 1 + np.eye(len(totals.tides))
    prior[: len(tide), : len(tide)] = tide
    root = inverse_root(prior + totals.noise)
    gain = root @ prior
    # This undoes the square root that the totals are read by.
    return np.maximum(1 + root @ totals.tides @ gain / 2, 0) ** 2, prior - gain.T @ gain


def _share_counted(due: Floats, information: Floats, covariance: Floats) -> Floats:
    """An ad's clicks count for less, as the tide at its times is unsure against the others'."""
    clicks = due.sum(axis=0)
    when = due / (clicks + _NEAR_ZERO)
    when -= (when @ information / (information.sum() + _NEAR_ZERO))[:, None]
    variance = (when * (covariance @ when)).sum(axis=0)
    counted: Floats = 1 / (1 + clicks * np.maximum(variance, 0))
    return counted
