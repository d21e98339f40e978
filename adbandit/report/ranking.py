"""Each ad's like-for-like rate, its chance of being best, and whether the leader has won."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import gammaincinv

from adbandit.report import confidence
from adbandit.report.changes import latest_range, since_changes, since_steps
from adbandit.report.estimates import Estimate
from adbandit.report.goal import Allowance
from adbandit.report.noise import Noise
from adbandit.report.quality_fit import MADE_UP_CLICKS, QualityFit
from worker.core.table import Floats, Ints, Mask, Table
from worker.core.tally import Tally
from worker.policies.adaptive.evidence import Evidence, modelled_arms
from worker.policies.beliefs import Beliefs

# The test is most sensitive to rates that differ by about this, in logarithms.
_EFFECT = 0.5
# The start of a change is picked from among many periods and ads, for looking the most like one.
_RISK_AFTER_CHANGE = confidence.RISK / 100
_LEAST_DISPERSION = 0.1
# Rates are scaled to at most this for `Beliefs`, since a Beta with so low a mean is a Gamma.
_SMALL_RATE = 1e-3


@dataclass(frozen=True)
class Ranking:
    """Arrays have an entry for each of the campaign's arms.

    An ad's rate is as uncertain as if it had been counted from `clicks` clicks.
    """

    rates: Floats
    clicks: Floats
    compared: Mask
    """Which ads have met the leader on like traffic, directly or through others."""
    leader: int | None = None
    has_won: bool = False
    noise: Noise = field(default_factory=Noise)
    latest: Floats | float = 1
    """What `latest_range` gives."""

    def estimates(self, highest: float, shared_variance: float) -> dict[int, Estimate]:
        """Of the ads that have been compared. An interval also holds the ad's latest rate."""
        [arms] = self.compared.nonzero()
        rates, clicks = self.rates[arms], self.clicks[arms]
        clicks = clicks / (1 + clicks * shared_variance)
        ends = gammaincinv(clicks, [[0.025], [0.975]]) * rates / clicks
        latest = (self.latest * self.rates)[..., arms]
        every = np.vstack([ends, latest])
        table = np.vstack([rates, every.min(axis=0), every.max(axis=0)]).clip(0, highest).T.tolist()
        return dict(zip(arms.tolist(), map(Estimate._make, table), strict=True))

    def chances_of_best(self, active: Ints) -> Floats:
        chances = np.zeros(len(self.rates))
        if len(active):
            rates, clicks = self.rates[active], self.clicks[active]
            beliefs = Beliefs(clicks, clicks * rates.max() / rates / _SMALL_RATE)
            chances[active] = beliefs.chance_of_best(np.ones(len(active), bool))
        return chances


def rank(
    tally: Tally,
    rows: Table,
    active: Ints,
    extrapolation: Floats,
    allowance: Allowance | None = None,
) -> Ranking:
    """From some rows of a folded tally's timeline, whose clicks must all be in.

    `extrapolation` is a further variance of each arm's log rate.
    """
    count = len(tally.arms)
    rates, clicks, compared = np.ones(count), np.ones(count), np.zeros(count, bool)
    if not len(active) or not rows["clicks"].any():
        return Ranking(rates, clicks, compared)
    arms = modelled_arms(tally, active)
    # With no delays in the tally, every show counts in full.
    evidence = Evidence.of(replace(tally, timeline=rows, counts=Counter()), arms)
    if not evidence.clicks.any():
        # All the clicks belong to ads that were paused too long ago to be modelled.
        return Ranking(rates, clicks, compared)
    allowance = (allowance or Allowance.none(count)).of(arms)
    found = _rank_columns(evidence, np.isin(arms, active), extrapolation[arms], allowance)
    rates[arms], clicks[arms], compared[arms] = found.rates, found.clicks, found.compared
    leader = None if found.leader is None else int(arms[found.leader])
    latest = np.ones((2, count))
    latest[:, arms] = found.latest
    return Ranking(rates, clicks, compared, leader, found.has_won, found.noise, latest)


def _rank_columns(
    whole: Evidence, is_active: Mask, extrapolation: Floats, allowance: Allowance
) -> Ranking:
    """With an entry for each column of the evidence."""
    fit, noise, doubt = _compare_since_changes(whole)
    evidence, qualities = fit.evidence, fit.qualities
    information = fit.information.sum(axis=0)
    compared = fit.linked_to(int(np.where(is_active, information, -1).argmax()))
    compared &= ~allowance.has_only_capped
    if compared.sum() < 2:
        ones = np.ones(len(compared))
        return Ranking(ones, ones, np.zeros_like(compared), noise=noise)

    level = (evidence.clicks / qualities)[:, compared].sum() / evidence.exposure[:, compared].sum()
    rates = level * np.where(compared, qualities, 1)
    lower_bounds = np.log(qualities) - 2 / np.sqrt(information + MADE_UP_CLICKS)
    leader = int(np.where(compared & is_active, lower_bounds, -np.inf).argmax())

    dispersion = noise.dispersion(whole.starts, fit.residuals, fit.information)
    # A show is clicked at most once, so high rates vary less than Poisson counts do.
    least = max(1 - min(rates[leader], level), _LEAST_DISPERSION)
    dispersion = allowance.factors(dispersion, least)
    variances = _own_variances(fit, evidence.clicks.sum(axis=0), leader)
    variances = variances * dispersion + doubt + extrapolation + allowance.capping_variance
    clicks = np.where(compared, np.maximum(1 / variances, MADE_UP_CLICKS), 1)

    rivals = is_active & (np.arange(len(rates)) != leader)
    risk = confidence.RISK if evidence is whole else _RISK_AFTER_CHANGE
    beaten = compared & _is_beaten(rates, 1 / variances, leader, risk)
    has_won = bool(rivals.any() and beaten[rivals].all())
    return Ranking(
        rates, clicks, compared, leader, has_won, noise, latest_range(evidence, dispersion)
    )


def _compare_since_changes(whole: Evidence) -> tuple[QualityFit, Noise, Floats]:
    """The last is the variance that a likely but unproven change adds to each ad's log rate."""
    followed, doubt = since_changes(whole)
    fit = QualityFit(followed)
    stepped = since_steps(fit, _noise_of(fit).of_totals)
    return stepped, _noise_of(stepped), doubt if stepped is fit else 0 * doubt


def _noise_of(fit: QualityFit) -> Noise:
    evidence = fit.evidence
    seconds, due = evidence.ends[-1] - evidence.starts[0], evidence.exposure @ fit.qualities
    return Noise.of(evidence.starts, seconds, evidence.clicks.sum(axis=1), due)


def _own_variances(fit: QualityFit, clicks: Floats, leader: int) -> Floats:
    """Quasi-variances: the leader's plus another ad's is the variance of their log ratio."""
    pairs, clicks = fit.variances_against(leader), clicks + MADE_UP_CLICKS
    own = np.delete(pairs * clicks / (clicks + clicks[leader]), leader).min()
    variances: Floats = pairs - own
    variances[leader] = own
    return variances


def _is_beaten(rates: Floats, clicks: Floats, leader: int, risk: float) -> Mask:
    """By the likelihood ratio of two Poisson counts, which stays honest at few clicks or none."""
    exposure = clicks / rates
    pooled = (clicks + clicks[leader]) / (exposure + exposure[leader])
    deviance = 2 * (
        clicks * np.log(rates / pooled) + clicks[leader] * np.log(rates[leader] / pooled)
    )
    variance = (1 / exposure + 1 / exposure[leader]) / pooled
    is_proven = deviance > confidence.critical_z(variance, _EFFECT, risk) ** 2
    beaten: Mask = is_proven & (rates < rates[leader])
    return beaten
