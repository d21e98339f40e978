"""The policy's rate over the holdout's, less one.

The holdout is a random part of the traffic, so raw rates within a period are a fair comparison,
whatever ads were eligible and whatever was known of the viewers.
"""

import math

import numpy as np

from adbandit.report import confidence
from adbandit.report.estimates import Estimate
from adbandit.report.goal import Allowance
from adbandit.report.noise import Noise
from worker.core.table import Floats, Ints, Mask, Table

# The interval is narrowest where a lift of about this is about to be proven.
_EFFECT = 0.15
# What pooling leaves of the variance is a difference of two estimates, and could come out too low.
_LEAST_VARIANCE_LEFT = 0.25
# Only ads with this share of the traffic are pooled. Each adds a little bias, which many add up.
_SHARE_TO_POOL = 0.4
# Under targeting an ad needs this share. The other ads' rates are taken to differ from its own by
# about this part of it, among the viewers that they get.
_NEARLY_ALL, _USUAL_GAP = 0.8, 0.5


def lift(
    rows: Table, targeted: Ints, noise: Noise, allowance: Allowance | None = None
) -> Estimate | None:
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
    is_targeted = np.isin(starts, targeted)
    luck, luck_variance, bias = _luck_of_the_holdout(rows, period, is_targeted)
    if bias.sum() ** 2 > luck_variance @ is_targeted / 2:
        # Luck evens out with traffic and bias does not, so in the end the raw counts are better.
        luck, luck_variance, bias = (each * ~is_targeted for each in (luck, luck_variance, bias))
    policy, even = (clicks + luck) * held_shown / total, (held_clicks - luck) * shown / total
    if min(policy.sum(), even.sum()) < 1 or spread.sum() <= 0:
        return None

    ratio, raw = policy.sum() / even.sum(), spread / (policy.sum() * even.sum())
    per_click = (held_shown / policy.sum() + shown / even.sum()) / total
    removed = luck_variance * per_click**2
    variance = raw.sum() * max(1 - removed.sum() / raw.sum(), _LEAST_VARIANCE_LEFT)
    residuals = policy / policy.sum() - even / even.sum()
    dispersion = noise.dispersion(starts, residuals, raw * variance / raw.sum())
    allowance = allowance or Allowance.none(2)
    # The smaller side has the larger part in the variance.
    variance *= np.average(allowance.factors(dispersion), weights=[held_shown.sum(), shown.sum()])
    variance += allowance.capping_variance.sum() + (bias @ per_click) ** 2
    reach = math.exp(min(float(confidence.critical_z(variance, _EFFECT)) * math.sqrt(variance), 20))
    return Estimate(float(ratio - 1), float(ratio / reach - 1), float(ratio * reach - 1))


def _luck_of_the_holdout(rows: Table, period: Ints, targeted: Mask) -> list[Floats]:
    """Per period, the holdout's clicks beyond their due, with the variance and the likely bias.

    Where neither eligibility nor the viewer had a say, an ad has one rate on both sides, as long
    as the same ads are active. Taking out the difference, which is pure luck, about halves the
    traffic that a lift needs.

    Where the viewer had a say, an ad's own viewers may be the keen ones. But if it has nearly all
    of the policy's traffic, the policy's whole rate is nearly its rate among all viewers.
    """
    alike, arms = rows["restricted"] == 0, int(rows["arm"].max()) + 1
    stratum, periods, lineups = rows.strata(period)
    cell, size = stratum * arms + rows["arm"], len(periods) * arms
    shown, clicks, held_shown, held_clicks = (
        np.bincount(cell, rows[measure] * side, size).reshape(-1, arms)
        for side in (alike, alike * rows["holdout"])
        for measure in ("shown", "clicks")
    )
    is_targeted, chosen = targeted[periods, None], shown - held_shown
    all_chosen, all_clicks = (n.sum(axis=1, keepdims=True) for n in (chosen, clicks - held_clicks))
    # Lucky ads draw traffic at once, so the ads to pool go by the holdout and by the last period
    # that had the same line-up.
    is_pooled = (held_shown > _SHARE_TO_POOL * held_shown.sum(axis=1, keepdims=True)) & ~is_targeted
    is_busy = shown > _SHARE_TO_POOL * shown.sum(axis=1, keepdims=True)
    has_nearly_all = chosen > _NEARLY_ALL * all_chosen
    order = lineups.argsort(kind="stable")
    earlier, later = order[:-1], order[1:]
    qualifies = np.where(is_targeted[later], has_nearly_all[earlier], is_busy[earlier])
    is_pooled[later] |= qualifies & (lineups[earlier] == lineups[later])[:, None]

    shown = np.where(is_targeted, held_shown + all_chosen, shown)
    clicks = np.where(is_targeted, held_clicks + all_clicks, clicks)
    rate, held_clicks = is_pooled * clicks / np.maximum(shown, 1), is_pooled * held_clicks
    hypergeometric = (
        rate * (1 - rate).clip(0) * held_shown * (shown - held_shown) / np.maximum(shown - 1, 1)
    )
    others = is_targeted * (all_chosen - chosen) / np.maximum(shown, 1)
    bias = _USUAL_GAP * others * rate * held_shown
    return [
        np.bincount(periods, each.sum(axis=1)).astype(float)
        for each in (held_clicks - rate * held_shown, hypergeometric, bias)
    ]
