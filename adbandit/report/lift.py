"""The policy's click rate over the holdout's, less one.

The holdout is a random part of the traffic, so raw rates within a period are a fair comparison,
whatever ads were eligible and whatever was known of the viewers.
"""

import math

import numpy as np

from adbandit.report import confidence
from adbandit.report.estimates import Estimate
from adbandit.report.noise import Noise
from worker.core.table import Floats, Ints, Mask, Table

# The interval is narrowest where a lift of about this is about to be proven.
_EFFECT = 0.15
# What pooling leaves of the variance is a difference of two estimates, and could come out too low.
_LEAST_VARIANCE_LEFT = 0.25
# Only ads with this share of the traffic are pooled. Each adds a little bias, which many add up.
_SHARE_TO_POOL = 0.4


def lift(rows: Table, targeted: Ints, noise: Noise) -> Estimate | None:
    """The Mantel-Haenszel risk ratio, with a 95% confidence sequence.

    `targeted` has the starts of the periods in which the policy may have chosen by the viewer.
    """
    if not rows["holdout"].any():
        return None
    starts, sizes = rows.periods()
    period, held = np.arange(len(starts)).repeat(sizes), rows["holdout"]
    shown, clicks, held_shown, held_clicks = (
        np.bincount(period, rows[measure] * side).astype(float)
        for side in (1 - held, held)
        for measure in ("shown", "clicks")
    )
    total = np.maximum(shown + held_shown, 1)
    # This is the variance of Greenland and Robins.
    spread = (shown * held_shown * (clicks + held_clicks) - clicks * held_clicks * total) / total**2
    luck, luck_variance = _luck_of_the_holdout(rows, period, np.isin(starts, targeted))
    policy, even = (clicks + luck) * held_shown / total, (held_clicks - luck) * shown / total
    if min(policy.sum(), even.sum()) < 1 or spread.sum() <= 0:
        return None

    ratio, raw = policy.sum() / even.sum(), spread / (policy.sum() * even.sum())
    removed = luck_variance * ((held_shown / policy.sum() + shown / even.sum()) / total) ** 2
    variance = raw.sum() * max(1 - removed.sum() / raw.sum(), _LEAST_VARIANCE_LEFT)
    residuals = policy / policy.sum() - even / even.sum()
    variance *= max(float(noise.dispersion(starts, residuals, raw * variance / raw.sum())), 1)
    reach = math.exp(min(float(confidence.critical_z(variance, _EFFECT)) * math.sqrt(variance), 20))
    return Estimate(float(ratio - 1), float(ratio / reach - 1), float(ratio * reach - 1))


def _luck_of_the_holdout(rows: Table, period: Ints, targeted: Mask) -> tuple[Floats, Floats]:
    """Per period, the holdout's clicks beyond what the same ads got on both sides, with variance.

    Where neither eligibility nor the viewer had a say, an ad has one rate on both sides, as long
    as the same ads are active. Taking out the difference, which is pure luck, about halves the
    traffic that a lift needs.
    """
    alike, arms = (rows["restricted"] == 0) & ~targeted[period], int(rows["arm"].max()) + 1
    stratum, periods, lineups = rows.strata(period)
    cell, size = stratum * arms + rows["arm"], len(periods) * arms
    shown, clicks, held_shown, held_clicks = (
        np.bincount(cell, rows[measure] * side, size).reshape(-1, arms)
        for side in (alike, alike * rows["holdout"])
        for measure in ("shown", "clicks")
    )
    # Lucky ads draw traffic at once, so the ads to pool go by the holdout and by the last period
    # that had the same line-up.
    is_pooled = held_shown > _SHARE_TO_POOL * held_shown.sum(axis=1, keepdims=True)
    is_busy = shown > _SHARE_TO_POOL * shown.sum(axis=1, keepdims=True)
    order = lineups.argsort(kind="stable")
    earlier, later = order[:-1], order[1:]
    is_pooled[later] |= is_busy[earlier] & (lineups[earlier] == lineups[later])[:, None]
    rate, held_clicks = is_pooled * clicks / np.maximum(shown, 1), is_pooled * held_clicks
    hypergeometric = (
        rate * (1 - rate) * held_shown * (shown - held_shown) / np.maximum(shown - 1, 1)
    )
    luck, variance = (held_clicks - rate * held_shown).sum(axis=1), hypergeometric.sum(axis=1)
    return np.bincount(periods, luck).astype(float), np.bincount(periods, variance).astype(float)
