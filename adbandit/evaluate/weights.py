"""Importance weights: a policy's chance of showing each row's ad, over the chance that it had."""

import numpy as np

from adbandit.evaluate.estimate import Weighted
from adbandit.evaluate.log import Log
from worker.core.table import Floats, Ints, Mask

# A row that heavy leaves one effective row in any log, and a heavier one could overflow.
_HEAVIEST = 1e30
# An ad that was never shown matters if an even split would have given it this much.
_FEWEST_MISSED_SHOWS, _LEAST_MISSED_SHARE = 10, 0.01


def of_even_split(log: Log, is_holdout: bool) -> Weighted:
    """A later slot's weight includes those before it, which decided what ads were left for it."""
    weights = _inverse(log.probabilities) / log.choices
    for depth in range(1, log.earlier_slots.max() + 1):
        rows = np.flatnonzero(log.earlier_slots == depth)
        weights[rows] = np.minimum(weights[rows] * weights[rows - 1], _HEAVIEST)
    due = log.sums_where_eligible(1 / log.choices)
    found = np.bincount(log.arms, weights, len(log.names))
    missed = due * (found == 0)
    matters = missed.sum() > max(_FEWEST_MISSED_SHOWS, _LEAST_MISSED_SHARE * len(log))
    never_shown = [log.names[arm] for arm in np.flatnonzero(missed)] if matters else []
    certain, scarcest = int(_is_certain(log).sum()), log.names[(due - found).argmax()]
    return Weighted(weights, log.rewards, len(log), certain, is_holdout, never_shown, scarcest)


def of_each_ad(log: Log, is_holdout: bool) -> list[Weighted]:
    """Each on the rows where it was eligible."""
    order = log.arms.argsort(kind="stable")
    ends = np.bincount(log.arms, minlength=len(log.names)).cumsum()[:-1]
    weights = np.split(_inverse(log.probabilities[order]), ends)
    rewards = np.split(log.rewards[order], ends)
    rows, certain = log.sums_where_eligible(), log.sums_where_eligible(_is_certain(log))
    return [
        Weighted(weights[arm], rewards[arm], int(rows[arm]), int(certain[arm]), is_holdout)
        for arm in range(len(log.names))
    ]


def of_choices(log: Log, arms: Ints, is_holdout: bool) -> Weighted:
    """For a policy that would have shown these ads."""
    agrees, certain = log.arms == arms, int(_is_certain(log).sum())
    weights = _inverse(log.probabilities[agrees])
    return Weighted(weights, log.rewards[agrees], len(log), certain, is_holdout)


def _inverse(probabilities: Floats) -> Floats:
    return 1 / np.maximum(probabilities, 1 / _HEAVIEST)


def _is_certain(log: Log) -> Mask:
    return (log.probabilities >= 1) & (log.choices > 1)
