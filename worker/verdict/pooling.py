"""The ads' rates under a prior that they share, whose mean and spread are unknown.

A policy stops showing an ad just when it looks bad, so a starved ad's own rate is too low as a
rule. A posterior is not misled by when the showing stopped, if its prior is right, and the prior is
learned here from the campaign's other ads.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaln

from worker.core.table import Floats

# The prior is a Gamma. These are candidates for its standard deviation over its mean, with their
# chances. The first stands for ads that are equally good.
_SPREADS = np.array([0.001, 0.05, 0.075, 0.11, 0.17, 0.25, 0.38, 0.56, 0.85, 1.3])
_CHANCES = np.array([4, 14, 14, 14, 12, 12, 10, 8, 7, 5])
# Candidates for its mean, in standard errors of that.
_MEANS = np.linspace(-4, 4, 17)
_MOST_DRAWS, _MOST_NUMBERS = 2000, 800_000


class Pooled(NamedTuple):
    """The arrays by candidate have an entry for each spread and mean of the prior."""

    clicks: Floats
    exposure: Floats
    prior_clicks: Floats
    prior_exposure: Floats
    chances: Floats

    @classmethod
    def of(cls, rates: Floats, clicks: Floats) -> Self:
        """Each rate is as sure as so many clicks make it. With none, it says nothing."""
        exposure = clicks / rates
        shapes, typical = _SPREADS[:, None] ** -2, clicks.sum() / exposure.sum()
        for _ in range(3):
            weights = shapes / (shapes + typical * exposure)
            typical = (weights @ clicks / (weights @ exposure))[:, None]
        errors = (weights @ clicks)[:, None] ** -0.5
        means, shapes = typical * np.exp(errors * _MEANS), shapes.repeat(len(_MEANS), axis=1)
        prior_clicks, prior_exposure = shapes.reshape(-1, 1), (shapes / means).reshape(-1, 1)
        # The negative binomial likelihood, without the terms that all candidates share.
        fits = gammaln(prior_clicks + clicks) - gammaln(prior_clicks)
        fits -= prior_clicks * np.log1p(exposure / prior_exposure)
        fits = (fits - clicks * np.log(prior_exposure + exposure)).sum(axis=1)
        chances = np.exp(fits - fits.max()) * (_CHANCES * errors[:, 0]).repeat(len(_MEANS))
        return cls(clicks, exposure, prior_clicks, prior_exposure, chances / chances.sum())

    def moments(self) -> tuple[Floats, Floats]:
        """Each ad's mean rate, and the variance of its logarithm."""
        clicks = self.prior_clicks + self.clicks
        rates = clicks / (self.prior_exposure + self.exposure)
        means = self.chances @ rates
        return means, self.chances @ ((rates - means) ** 2 + rates**2 / clicks) / means**2

    def draws(self) -> Floats:
        """Draws × ads, of the rates. They are seeded, so that a report repeats."""
        rng = np.random.default_rng(0)
        count = min(_MOST_DRAWS, _MOST_NUMBERS // len(self.clicks))
        drawn = self.chances.cumsum().searchsorted((np.arange(count) + 0.5) / count)
        rates = rng.gamma(self.prior_clicks[drawn] + self.clicks)
        draws: Floats = rates / (self.prior_exposure[drawn] + self.exposure) + 1e-300
        return draws
