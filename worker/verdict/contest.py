"""The sequential test of one ad against the others."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp

from schemas.campaign import Campaign
from worker.core.table import Floats, Ints, Mask
from worker.verdict.confidence import RISK, log_mixture_ratio
from worker.verdict.ranking import Ranking

TIE_MARGIN = 0.05
"""Ads are tied once their rates are proven to differ by less than this."""

# The test is most sensitive to gaps of about these sizes, in logarithms. A bandit starves an ad
# before a small gap can be proven, so only a campaign that tests gives that the most weight.
_GAPS = np.array([0.15, 0.5])
_WEIGHTS, _WEIGHTS_IN_A_TEST = np.array([0.1, 0.9]), np.array([0.9, 0.1])
# The start of a change is picked from among many periods and ads, for looking the most like one.
_RISK_AFTER_CHANGE = RISK / 100


class Contest(NamedTuple):
    ranking: Ranking
    weights: Floats = _WEIGHTS

    @classmethod
    def of(cls, campaign: Campaign, ranking: Ranking) -> Self:
        is_testing = campaign.prove or campaign.policy == "uniform"
        return cls(ranking, _WEIGHTS_IN_A_TEST if is_testing else _WEIGHTS)

    def is_proof(self, z_squared: Floats, variance: Floats) -> Mask:
        """Whether a gap with this variance is too far from a value to be chance, at any look."""
        risk = RISK if self.ranking.changed_at == -math.inf else _RISK_AFTER_CHANGE
        ratios = log_mixture_ratio(z_squared[..., None], variance[..., None], _GAPS)
        is_proof: Mask = logsumexp(ratios, b=self.weights, axis=-1) > -math.log(risk)
        return is_proof

    def beaten_by(self, arm: int) -> Mask:
        """By the likelihood ratio of two Poisson counts, which stays honest at few clicks."""
        rates, variances = self.ranking.cautious
        clicks, exposure = 1 / variances, 1 / (variances * rates)
        shared = (clicks + clicks[arm]) / (exposure + exposure[arm])
        deviance = 2 * (clicks * np.log(rates / shared) + clicks[arm] * np.log(rates[arm] / shared))
        # The boundary goes by how much would be known of the gap, if there were none.
        per_exposure = self.ranking.likely.variances * rates
        is_apart = self.is_proof(deviance, (per_exposure + per_exposure[arm]) / shared)
        beaten: Mask = is_apart & (rates < rates[arm])
        return beaten & self.ranking.compared

    def is_reversed(self, loser: int, other: int) -> bool:
        """A lead of three standard errors does not turn by chance, so the rates have changed."""
        rates, compared = self.ranking.cautious.values, self.ranking.compared
        return bool(compared[loser] and compared[other] and rates[loser] > rates[other])

    def are_tied(self, arm: int, others: Ints, were_tied: bool) -> bool:
        """A tie that was proven lasts while the estimates themselves are within the margin."""
        rates, variances = self.ranking.cautious
        gaps, variances = np.log(rates[arm] / rates[others]), variances[arm] + variances[others]
        room = np.log1p(TIE_MARGIN) - abs(gaps)
        is_within = (room > 0) & (were_tied | self.is_proof(room**2 / variances, variances))
        return bool(is_within.all())
