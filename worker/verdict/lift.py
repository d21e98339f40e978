"""The lift as a holdout measures it, with no model of the ads or the viewers.

The holdout is a random part of the traffic, so raw rates at the same time are a fair comparison.
Where the policy agreed with the holdout's draw, a show counts at the policy's own rate, which is
known far better. That takes away the luck of those shows, and adds no bias.
"""

import math

import numpy as np

from worker.core.model import AGREED, HELD
from worker.core.table import Table
from worker.verdict.confidence import Estimate, critical_z
from worker.verdict.goal import GoalView
from worker.verdict.swings import Swings

# The range is narrowest where a lift of about this is about to be proven.
_EFFECT = 0.15

WIDEST_REACH = 1.5
"""In logarithms. A range that reaches further than this, and also holds zero, says nothing."""


def holdout_lift(rows: Table, view: GoalView, swings: Swings) -> Estimate | None:
    """The Mantel-Haenszel risk ratio less one, with a 95% confidence sequence."""
    allowance = view.allowance("holdout")
    starts, sizes = rows.periods()
    stratum, periods, _ = rows.strata(np.arange(len(starts)).repeat(sizes))
    # Impressions with an eligible list are compared apart, since the policy is not asked of them.
    stratum = 2 * stratum + rows["restricted"]
    (shown, agreed, others), (clicks, agreed_clicks, other_clicks) = (
        [
            np.bincount(stratum, rows[measure] * (rows["holdout"] == side), 2 * len(periods))
            for side in (0, AGREED, HELD)
        ]
        for measure in ("shown", "clicks")
    )
    held, like_policy = agreed + others, np.maximum(shown + agreed, 1)
    rate, policy_share = (clicks + agreed_clicks) / like_policy, shown / np.maximum(shown + held, 1)
    # What the holdout's shows would have earned under the policy, and what they did earn.
    policy, even = policy_share * held * rate, policy_share * (agreed * rate + other_clicks)
    if min(policy.sum(), even.sum()) < 1:
        return None

    scale = policy.sum() / even.sum()
    of_policy = (held / scale - agreed) ** 2 * rate * (1 - rate).clip(0) / like_policy
    of_holdout = (other_clicks * (1 - 2 * rate) + others * rate**2).clip(0)
    parts = policy_share**2 * np.array([of_policy, of_holdout]) * allowance.dispersion[:, None]
    # An ad that sells seldom and dear looks surest just when its share of the holdout lacks orders.
    # So what large baskets add goes by the orders that were due, and not by those that came.
    rare = (view.by_arm.dispersion - 1).clip(0)[rows["arm"]] * (rows["holdout"] == HELD)
    parts[1] += policy_share**2 * rate * np.bincount(stratum, rows["shown"] * rare, len(rate))
    variance = parts.sum(axis=1) @ allowance.design_effect
    # However well the two sides agree, the holdout might have had one click more or less.
    variance = (variance + 1) / even.sum() ** 2 + allowance.capping_variance.sum()
    # The policy shows one ad as a rule, and that ad's swings are no merit of the policy.
    span = (shown + held) @ (held > 0) * view.clicks_per_show
    [variance] = swings.likely(np.array([variance]), np.array([span]))
    middle, reach = math.log(scale), float(critical_z(variance, _EFFECT)) * math.sqrt(variance)
    if reach > max(WIDEST_REACH, abs(middle)):
        return None
    return Estimate(*map(math.expm1, (middle, middle - reach, middle + reach)))
