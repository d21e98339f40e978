"""The sequential test of one ad against the others."""

import math
from typing import NamedTuple, Self

import numpy as np

from schemas.campaign import Campaign
from worker.core.table import Floats, Ints, Mask
from worker.verdict.confidence import RISK, critical_z
from worker.verdict.ranking import Ranking

TIE_MARGIN = 0.05
"""Ads are tied once their rates are proven to differ by less than this."""

# The test is most sensitive to a gap of about this size, in logarithms. A bandit starves an ad long
# before a small one could be proven, so only a campaign that tests on purpose looks for those.
_SMALL_GAP, _LARGE_GAP = 0.15, 0.4
# The start of a change is picked from among many periods and ads, for looking the most like one.
_RISK_AFTER_CHANGE = RISK / 100


class Contest(NamedTuple):
    ranking: Ranking
    gap: float

    @classmethod
    def of(cls, campaign: Campaign, ranking: Ranking) -> Self:
        is_testing = campaign.prove or campaign.policy == "uniform"
        return cls(ranking, _SMALL_GAP if is_testing else _LARGE_GAP)

    def needed_z(self, variance: Floats) -> Floats:
        risk = RISK if self.ranking.changed_at == -math.inf else _RISK_AFTER_CHANGE
        return critical_z(variance, self.gap, risk)

    def beaten_by(self, arm: int) -> Mask:
        """By the likelihood ratio of two Poisson counts, which stays honest at few clicks."""
        rates, variances = self.ranking.cautious
        clicks, exposure = 1 / variances, 1 / (variances * rates)
        shared = (clicks + clicks[arm]) / (exposure + exposure[arm])
        deviance = 2 * (clicks * np.log(rates / shared) + clicks[arm] * np.log(rates[arm] / shared))
        # The boundary goes by how much would be known of the gap, if there were none.
        per_exposure = self.ranking.likely.variances * rates
        needed = self.needed_z((per_exposure + per_exposure[arm]) / shared)
        beaten: Mask = (deviance > needed**2) & (rates < rates[arm])
        return beaten & self.ranking.compared

    def is_reversed(self, loser: int, other: int) -> bool:
        """A lead of three standard errors does not turn by chance, so the rates have changed."""
        rates, compared = self.ranking.cautious.values, self.ranking.compared
        return bool(compared[loser] and compared[other] and rates[loser] > rates[other])

    def are_tied(self, arm: int, others: Ints, were_tied: bool) -> bool:
        """A tie that was proven lasts while the estimates themselves are within the margin."""
        rates, variances = self.ranking.cautious
        gaps, variances = np.log(rates[arm] / rates[others]), variances[arm] + variances[others]
        reach = 0 if were_tied else self.needed_z(variances) * np.sqrt(variances)
        return bool((abs(gaps) + reach < np.log1p(TIE_MARGIN)).all())
