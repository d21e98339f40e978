"""Estimates with their uncertainty. Every interval is a 95% one."""

import math

import numpy as np

from worker.core.delays import DELAY_EDGES
from worker.core.table import Floats, Ints, Table
from worker.model.positions import Positions
from worker.verdict.confidence import Estimate

_Z = 1.96
_SHOWS_FOR_SHARE = 500


def click_rate(shown: float, clicks: float) -> Estimate | None:
    """With Wilson's interval, which stays sensible at few clicks or none."""
    if not 0 <= clicks <= shown or not shown:
        return None
    middle = (clicks + _Z**2 / 2) / (shown + _Z**2)
    reach = _Z * math.sqrt(clicks * (shown - clicks) / shown + _Z**2 / 4) / (shown + _Z**2)
    return Estimate(clicks / shown, max(middle - reach, 0), min(middle + reach, 1))


def worth_of(positions: Positions, slot: int) -> Estimate | None:
    if slot >= len(positions.worth) or np.isnan(variance := positions.variances[slot]):
        return None
    worth, reach = float(positions.worth[slot]), math.exp(_Z * math.sqrt(max(variance, 0)))
    return Estimate(worth, worth / reach, worth * reach)


def delay_quantile(delays: Ints, share: float) -> float | None:
    """In seconds, for the clicks that have arrived."""
    left = share * delays.sum()
    for bin_, count in enumerate(delays.tolist()):
        if count and left <= count:
            start, end = DELAY_EDGES[bin_ : bin_ + 2]
            return float(start + (end - start) * left / count)
        left -= count
    return None


def present_shares(timeline: Table, running: Ints, arms: int) -> Floats:
    """Each running arm's share of the fewest latest periods that hold enough shows to tell."""
    timeline = timeline.where(np.isin(timeline["arm"], running))
    enough = timeline["shown"][::-1].cumsum().searchsorted(_SHOWS_FOR_SHARE)
    since = timeline["second"][::-1][enough] if enough < len(timeline) else 0
    rows = timeline.where(timeline["second"] >= since)
    shown = np.bincount(rows["arm"], rows["shown"], arms)
    shares: Floats = shown / max(shown.sum(), 1)
    return shares
