"""Each ad's clicks and exposure, with the level of each period taken out.

Who got the clicks says nothing of an ad that has the traffic to itself, so a leader would keep its
early luck for good. But the level moves only so fast. If the total does not rise as a new leader's
quality promised, that quality was too high. So the periods' levels are smoothed: in a steady
campaign they are all the same, and in an erratic one each is left as its own clicks have it.
"""

import numpy as np

from worker.core.table import Floats
from worker.policies.adaptive.change import History
from worker.policies.adaptive.evidence import Evidence
from worker.policies.adaptive.regression import inverse_root
from worker.policies.adaptive.tide import Totals

_NEAR_ZERO = 1e-9


def records(history: History) -> Floats:
    """Clicks and exposure per arm, as many as would tell as much at a level that is known."""
    evidence, comparison, _, tide = history
    if not len(evidence.starts):
        return np.zeros((2, len(comparison.qualities)))
    qualities, information = comparison.qualities, comparison.information.sum(axis=0)
    clicks, due = evidence.by_period(evidence.open_clicks), _due(evidence, qualities)
    seen, expected = clicks.sum(axis=1), due.sum(axis=1) + _NEAR_ZERO
    # Duels are left as they are, since each has a level of its own.
    in_duels = comparison.clicks - clicks, (comparison.due - due * (seen / expected)[:, None])
    prior = 1 + np.eye(len(due))
    prior[: len(tide), : len(tide)] = tide
    totals = Totals.of(clicks, due, information)
    root = inverse_root(prior + totals.noise)
    gain = root @ prior
    scale = (seen.sum() + 1) / (expected.sum() + 1)
    levels = scale * np.maximum(1 + (root @ totals.levels) @ gain / 2, 0) ** 2
    due = due * levels[:, None]
    own = due.sum(axis=0)
    when = due / (own + _NEAR_ZERO)
    when -= (when @ information / (information.sum() + _NEAR_ZERO))[:, None]
    variance = (when * (prior @ when)).sum(axis=0) - ((gain @ when) ** 2).sum(axis=0)
    counted = 1 / (1 + own * variance.clip(0))
    found = counted * [clicks.sum(axis=0), own] + np.sum(in_duels, axis=1).clip(0)
    found[1] /= qualities
    return found


def _due(evidence: Evidence, qualities: Floats) -> Floats:
    due = evidence.open_exposure * qualities
    if len(evidence.strata) == len(evidence.starts):
        return due
    both = np.column_stack([evidence.open_clicks.sum(axis=1), due.sum(axis=1)]) + _NEAR_ZERO
    seen, expected = (both / evidence.by_period(both)[evidence.strata]).T
    return evidence.by_period(due * (seen / expected)[:, None])
