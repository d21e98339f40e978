"""The traffic that `prove` spends, and how much more of it a verdict needs."""

import numpy as np
from scipy.special import ndtri

from worker.verdict.contest import TIE_MARGIN
from worker.verdict.standing import leader_of
from worker.verdict.swings import unseen_variance
from worker.verdict.verdict import Verdict

PROOF_SHARE = 0.5
"""Of the traffic. It is split evenly among the ads that are not beaten."""

# Candidates for the shows that are still needed.
_SHOWS = np.geomspace(100, 1e11, 400)
# By how many standard errors a gap may be out. Each is as likely as the others.
_ERRORS = ndtri(np.linspace(0.02, 0.98, 25))[:, None]


def is_settled(verdict: Verdict) -> bool:
    return len(verdict.contenders) < 2 or bool(verdict.claims.tie)


def shows_needed(verdict: Verdict) -> float | None:
    """About how many, until there is a winner or a tie."""
    ranking, arms = verdict.ranking, verdict.contenders
    if is_settled(verdict):
        return 0
    if (leader := leader_of(ranking, arms)) is None or not ranking.compared[arms].all():
        return None
    others = arms[arms != leader]
    # By then the swings will be known, so a claim's caution about them is left out.
    rates, variances = ranking.likely
    gaps, variances = np.log(rates[leader] / rates[others]), variances[leader] + variances[others]
    # The range of a gap must shrink until it leaves out zero, or fits within the margin of a tie.
    gaps = abs(gaps + _ERRORS * np.sqrt(variances))
    reach = np.median(np.maximum(gaps, np.log1p(TIE_MARGIN) - gaps), axis=0)
    share = PROOF_SHARE / len(arms)
    pair = ranking.noise[others] / share + ranking.noise[leader] / (1 - PROOF_SHARE + share)
    variances = 1 / (1 / variances + _SHOWS[:, None] * rates[leader] / pair)
    unseen = unseen_variance(ranking.clicks_since_change + _SHOWS * verdict.view.clicks_per_show)
    is_open = ~verdict.contest.is_proof(reach**2 / (variances + 2 * unseen[:, None]), variances)
    # An ad that is beaten leaves its share to the others, so it is the mean that counts.
    return float(_SHOWS[is_open[:-1].sum(axis=0)].mean())
