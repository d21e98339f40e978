"""Letting each segment depart from the campaign as far as its own evidence warrants.

Arrays are segments × arms. A segment's rate for an ad is the ad's quality × the segment's base
rate × its taste for that ad. How much tastes vary is learned from all segments.
"""

import numpy as np
from scipy.special import gammaln

from worker.core.table import Floats

# Candidate variances of taste, from segments that all agree to ones with nothing in common.
_VARIANCES = np.array([1e-5, 0.01, 0.03, 0.1, 0.3])
_PRIOR_LOG_ODDS = np.log([0.6, 0.1, 0.1, 0.1, 0.1])
_ROUNDS = 4


class Tastes:
    def __init__(self, exposure: Floats, clicks: Floats) -> None:
        one_click = (exposure.sum() + 1) / (clicks.sum() + 1)
        prior_strength = 1 / _VARIANCES[:, None, None]
        base_rates = np.ones((len(_VARIANCES), len(exposure), 1))
        weights = np.ones((len(_VARIANCES), *exposure.shape))
        for _ in range(_ROUNDS):
            weighted_clicks, weighted_exposure = weights * clicks, weights * exposure
            qualities = (weighted_clicks.sum(axis=1, keepdims=True) + 1) / (
                (weighted_exposure * base_rates).sum(axis=1, keepdims=True) + one_click
            )
            base_rates = (weighted_clicks.sum(axis=2, keepdims=True) + 2) / (
                (weighted_exposure * qualities).sum(axis=2, keepdims=True) + 2
            )
            expected = exposure * base_rates * qualities + 1e-9
            weights = prior_strength / (prior_strength + expected)

        likelihood = (
            gammaln(clicks + prior_strength)
            - gammaln(prior_strength)
            + prior_strength * np.log(weights)
            + clicks * np.log(expected / (prior_strength + expected))
        ).sum(axis=(1, 2))
        # Fitted qualities and base rates soak up variation, which would hide real tastes.
        information = expected * weights
        likelihood -= (
            np.log1p(information.sum(axis=1)).sum(axis=1)
            + np.log1p(information.sum(axis=2)).sum(axis=1)
        ) / 2
        likelihood += _PRIOR_LOG_ODDS
        belief = np.exp(likelihood - likelihood.max())
        belief /= belief.sum()

        best = belief.argmax()
        self._variance = float(belief @ _VARIANCES)
        self._clicks = clicks
        self._exposure = exposure * base_rates[best]
        self._weights = 1 / (1 + self._variance * expected[best])
        self.multipliers: Floats = (
            base_rates * (clicks + prior_strength) / (expected + prior_strength)
        )[best]
        """Each segment's rate for each ad, over that ad's quality."""

    def evidence(self, segment: int, prior: tuple[float, float]) -> tuple[Floats, Floats]:
        """Clicks and exposure per arm: the segment's own, plus what the others' are worth to it."""
        others = np.arange(len(self._clicks)) != segment
        clicks = others @ (self._weights * self._clicks) + prior[0]
        exposure = others @ (self._weights * self._exposure) + prior[1]
        worth = 1 / (1 + self._variance * clicks)
        return (
            clicks * worth + ~others @ self._clicks,
            exposure * worth + ~others @ self._exposure,
        )
