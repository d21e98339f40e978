"""How far each ad's rate swings by itself, so that one that was up for a while does not win.

A swing is an Ornstein-Uhlenbeck process in an ad's log rate. Its time is counted in clicks, so the
speed of the traffic does not matter. Each kind of swing has a posterior chance, from how the ads
have moved against each other, and from how the campaign's total has moved.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp, ndtr, softmax

from worker.core.table import Floats
from worker.model.regression import inverse_root
from worker.model.tide import DAILY_VARIANCE, TideReadings, daily_cycle, drift
from worker.verdict.confidence import USUAL_Z
from worker.verdict.exact_fit import ExactFit

# A kind of swing has one of these standard deviations, and lasts for about so many clicks.
_SIZES, _LENGTHS = np.array([0.06, 0.12, 0.2, 0.35]), 15 * 4.0 ** np.arange(7)
# A swing that outlasts the campaign is no different from a better ad. So the prior odds of the
# long ones fall quickly, and they count only once they have been seen.
_ODDS = np.tile(np.minimum(_LENGTHS[2] / _LENGTHS, 1) ** 2, len(_SIZES))
_CHANCE_OF_NONE = 0.8
_PRIOR = np.append(_CHANCE_OF_NONE, (1 - _CHANCE_OF_NONE) * _ODDS / _ODDS.sum())
# The prior chance that all the ads swing together, for each kind.
_CHANCE_OF_SHARED = 0.015
# A campaign's first clicks may all come in one swing, of this variance. That fades over about so
# many clicks.
_UNSEEN_VARIANCE, _UNSEEN_CLICKS = 0.06, 600
# The time goes by the cube of the periods, so only the busiest periods and ads tell the kind.
_MOST_PERIODS, _MOST_ADS = 40, 4
# This keeps a period with no traffic from having no length.
_FEWEST_CLICKS = 0.01


class Swings(NamedTuple):
    chances: Floats = _PRIOR
    """Of each kind. The first is no swing at all."""
    steadiness: float = 1
    """The odds that the campaign's total has not moved, up to about 3."""
    daily_variance: float = 0
    """Of the daily cycle that the total has shown."""

    @classmethod
    def of(cls, fit: ExactFit, by_chance: Floats, traffic: Floats) -> Self:
        """`by_chance` is how each ad's clicks would vary at a steady rate, against Poisson's.

        `traffic` is each period's length in clicks.
        """
        evidence, busiest = fit.evidence, np.sort(np.argsort(-traffic)[:_MOST_PERIODS])
        edges = np.append(0, (traffic + _FEWEST_CLICKS).cumsum()) / _LENGTHS[:, None]
        swings = _by_kind(np.array([drift(each[busiest], each[busiest + 1]) for each in edges]))
        arrays = evidence.clicks, evidence.exposure * fit.qualities, fit.residuals, fit.information
        clicks, due, residuals, information = (each[busiest] / by_chance for each in arrays)
        # The 1 stands for the unknown mean. Both an ad and the one that it is compared with swing.
        in_shares = _fit_to_shares(residuals, information, 1 + 2 * swings)

        # Once a bandit has settled its ads seldom meet, but their swings still show in the total.
        tides, noise, shares = TideReadings.of(clicks, due, information.sum(axis=0))
        cycle = DAILY_VARIANCE * daily_cycle(evidence.starts[busiest], evidence.ends[busiest])
        # The first period began before the campaign did, so the hours of its shows are not known.
        cycle[0, 0] = DAILY_VARIANCE
        moving = noise + 1 + cycle + swings * (shares @ shares.T)
        in_total = _log_densities(tides, moving)
        [steady] = _log_densities(tides, noise[None] + 1) - logsumexp(in_total, b=_PRIOR)
        # The ads may also swing together, which hides any weaker swings of their own.
        is_weaker = np.less.outer(_by_kind(_LENGTHS), _by_kind(_LENGTHS))
        causes = np.eye(len(swings)) + is_weaker * _CHANCE_OF_SHARED
        in_total = logsumexp(in_total, b=causes, axis=1)

        # Traffic that came all at once, such as a wave of e-mails, has had no time to swing.
        apart = 1 - ((traffic / traffic.sum()) ** 2).sum() + 1e-9
        chances = softmax(np.log([_PRIOR[0], *apart * _PRIOR[1:]]) + in_shares + in_total)
        # The daily cycle that fits best follows from these, as in any Gaussian process.
        surprises = np.linalg.solve(moving[chances.argmax()], tides)
        amplitude_squared = DAILY_VARIANCE * surprises @ cycle @ surprises
        steadiness = math.exp(min(steady, 1))
        return cls(chances, steadiness, float(amplitude_squared / 2 / (1 + steadiness)))

    def likely(self, variances: Floats, spans: Floats) -> Floats:
        """Of log rates that were each measured while the campaign had so many clicks.

        It adds what the median kind does, which on steady traffic is nothing.
        """
        by_kind = variances + _added(spans)
        return np.quantile(by_kind, 0.5, axis=0, weights=self.chances, method="inverted_cdf")

    def cautious(self, variances: Floats, spans: Floats) -> Floats:
        """For a claim: a normal with these variances has the tail of the mixture of all kinds."""
        by_kind = variances + _added(spans)
        low, high = self.likely(variances, spans), np.array(by_kind.max(axis=0), float)
        # The variance is found by bisection.
        for _ in range(12):
            middle = np.sqrt(low * high)
            tails = self.chances @ ndtr(-USUAL_Z * np.sqrt(middle / by_kind))
            low, high = np.where(tails < ndtr(-USUAL_Z), [low, middle], [middle, high])
        return high


def unseen_variance(clicks: ArrayLike) -> Floats:
    """Of a swing that has lasted through all these clicks, which no count can show."""
    variance: Floats = _UNSEEN_VARIANCE * np.exp(-np.square(clicks) / _UNSEEN_CLICKS**2)
    return variance


def _added(spans: Floats) -> Floats:
    """Kinds × spans: the variance of a swing's mean over so many clicks."""
    count = (spans + _FEWEST_CLICKS) / _LENGTHS[:, None]
    return _by_kind(2 * (count + np.expm1(-count)) / count**2)


def _by_kind(by_length: Floats) -> Floats:
    """From a variance for each length at a size of 1, to one for each kind."""
    return np.concatenate([0 * by_length[:1], *(size**2 * by_length for size in _SIZES)])


def _fit_to_shares(residuals: Floats, information: Floats, covariances: Floats) -> Floats:
    """The log likelihood of each covariance of an ad's log rate against the others'."""
    fits = np.zeros(len(covariances))
    # The residuals add up to zero, so those of the best-known ad only repeat the others'.
    for arm in np.argsort(-information.sum(axis=0))[1:_MOST_ADS]:
        roots = np.sqrt(information[:, arm] + 1e-9)
        of_scores = np.eye(len(roots)) + np.outer(roots, roots) * covariances
        fits += _log_densities(residuals[:, arm] / roots, of_scores)
    return fits


def _log_densities(values: Floats, covariances: Floats) -> Floats:
    """Of normals with a mean of zero, less a constant."""
    roots = np.array([*map(inverse_root, covariances)])
    terms = np.log(np.einsum("kii->ki", roots)) - (roots @ values) ** 2 / 2
    densities: Floats = terms.sum(axis=1)
    return densities
