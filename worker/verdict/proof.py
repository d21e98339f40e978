"""The traffic that `prove` spends, and how much more of it a verdict needs."""

import numpy as np

from worker.verdict.confidence import USUAL_Z
from worker.verdict.standing import TIE_MARGIN, leader_of
from worker.verdict.verdict import Verdict

PROOF_SHARE = 0.55
"""Of the traffic. It is split evenly among the ads that are not beaten."""


def is_settled(verdict: Verdict) -> bool:
    return len(verdict.contenders) < 2 or bool(verdict.claims.tie)


def shows_needed(verdict: Verdict) -> float | None:
    """Until there is a winner or a tie, if the rates are as they are estimated."""
    ranking, arms = verdict.ranking, verdict.contenders
    if is_settled(verdict):
        return 0
    if (leader := leader_of(ranking, arms)) is None or not ranking.compared[arms].all():
        return None
    others = arms[arms != leader]
    # By then the noise will be known, so a claim's caution about it is left out.
    gaps = np.log(ranking.rates[leader] / ranking.rates[others])
    variances = ranking.variances[leader] + ranking.variances[others]
    # A gap that looks tiny on little evidence is seldom that tiny.
    gaps = np.maximum(abs(gaps), np.sqrt(variances))
    # The range of a gap must shrink until it leaves out zero, or fits within the margin of a tie.
    reach = np.maximum(gaps, np.log1p(TIE_MARGIN) - gaps)
    wanted = (reach / ranking.needed_z((reach / USUAL_Z) ** 2)) ** 2
    share = PROOF_SHARE / len(arms)
    pair = ranking.noise[others] / share + ranking.noise[leader] / (1 - PROOF_SHARE + share)
    shows = np.maximum(1 / wanted - 1 / variances, 1) * pair / ranking.rates[leader]
    # An ad that is beaten leaves its share to the others, so it is the mean that counts.
    return float(shows.mean())
