"""Noticing that an ad's rate has changed.

Arrays are periods × arms. Row t stands for a split of history just before period t.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln

from worker.core.table import Floats
from worker.policies.adaptive.tide import Tide

# In standard deviations. They are high because every arm is tested at every split on every fit.
_PROOF = 4.5
_SUSPICION = 4.0
# An ad is expected to change once in this many of the campaign's clicks.
_CLICKS_PER_CHANGE = 1_000_000
# What changed one ad, such as a new audience, may well have changed others.
_ODDS_OF_JOINT_CHANGE = 0.5
# The prior odds that a fall in an ad's rate is wear, and not a tide that lowers all ads.
_ODDS_OF_WEAR = 0.5
# The rate before a split is taken from this many periods, which last about as long as all after it.
_BASELINE_PERIODS = 6
# With fewer clicks before a split, the rate there is too uncertain to have fallen.
_FEWEST_BASELINE_CLICKS = 10
_NEAR_ZERO = 1e-9


class Prior(NamedTuple):
    clicks: float
    exposure: float


class Doubt(NamedTuple):
    """Per arm, the chance that it has changed, and the evidence that would then be left."""

    chance: Floats
    clicks: Floats
    exposure: Floats


class Splits:
    """Each arm's clicks and exposure since each split."""

    def __init__(self, exposure: Floats, clicks: Floats, tide: Tide) -> None:
        self._qualities = tide.qualities
        self._period_clicks = clicks.sum(axis=1)
        self._period_exposure = exposure
        self._clicks = _since(clicks)
        self._raw_exposure = _since(exposure)
        self._exposure = _since(exposure * tide.levels[:, None])

    def proven_change(self) -> tuple[int, int] | None:
        """The period and arm of the clearest change, if it is beyond chance.

        Only an arm's share of each period's clicks counts, which no tide or stall can move. So an
        arm that has a period to itself proves nothing in it.
        """
        expected = self._period_exposure * self._qualities
        share = expected / (expected.sum(axis=1, keepdims=True) + _NEAR_ZERO)
        due = share * self._period_clicks[:, None]
        information = _since(due * (1 - share)) + _NEAR_ZERO
        part_after = information / information[0]
        surplus = self._clicks - _since(due)
        surplus = np.abs(surplus - surplus[0] * part_after)
        variance = information * (1 - part_after) + 0.5
        surprise = _deviance(variance + surplus, variance)
        period, arm = np.unravel_index(surprise.argmax(), surprise.shape)
        return (int(period), int(arm)) if surprise[period, arm] > _PROOF**2 else None

    def unseen_change(self, prior: Prior, proven_at: list[int]) -> Doubt:
        """An arm that is seldom shown can change unnoticed. The longer unseen, the likelier."""
        clicks, exposure = self._clicks, self._exposure
        log_factor = _log_evidence(clicks, exposure, prior) + _log_evidence(
            clicks[0] - clicks, exposure[0] - exposure, prior
        )
        odds = self._period_clicks / _CLICKS_PER_CHANGE
        odds[proven_at] += _ODDS_OF_JOINT_CHANGE
        # Row 0 splits nothing off, so it is the case of no change.
        weights = np.exp((log_factor - log_factor[0]).clip(-30, 30)) * odds[:, None] + 1e-30
        total = weights.sum(axis=0)
        return Doubt(
            total / (1 + total),
            (weights * clicks).sum(axis=0) / total + prior.clicks,
            (weights * exposure).sum(axis=0) / total + prior.exposure,
        )

    def suspected_fall(self) -> Doubt | None:
        """When the leading ad's rate falls, either it wore out or the tide went down.

        Only the other ads can tell which. Until they have, both get a fair chance, and that sends
        the others the traffic that settles it.
        """
        earlier = np.maximum(np.arange(len(self._clicks)) - _BASELINE_PERIODS, 0)

        def baseline(since: Floats) -> Floats:
            just_before: Floats = since[earlier] - since + _NEAR_ZERO
            return just_before

        clicks, exposure = self._clicks + 0.5, self._raw_exposure + _NEAR_ZERO
        old_clicks, old_exposure = baseline(self._clicks) + 0.5, baseline(self._raw_exposure)
        rate = (clicks + old_clicks) / (exposure + old_exposure)
        surprise = _deviance(clicks, rate * exposure) + _deviance(old_clicks, rate * old_exposure)
        kept = np.minimum(clicks / exposure * old_exposure / old_clicks, 1)
        fell = (kept < 1) & (surprise > _SUSPICION**2) & (old_clicks > _FEWEST_BASELINE_CLICKS)
        if not fell.any():
            return None

        chance = fell * expit(self._log_odds_of_wear(baseline(self._exposure) / old_exposure))
        worst = (chance * (1 - kept)).argmax(axis=0), np.arange(len(self._qualities))
        return Doubt(chance[worst], clicks[worst], clicks[worst] / (self._qualities * kept[worst]))

    def _log_odds_of_wear(self, old_level: Floats) -> Floats:
        """Have the other arms' clicks stayed at the old level, or gone down with the tide?"""
        seen = _others(self._clicks)
        if_stayed = old_level * _others(self._raw_exposure * self._qualities) + _NEAR_ZERO
        if_sank = np.minimum(_others(self._exposure * self._qualities) + _NEAR_ZERO, if_stayed)
        before = _others((self._exposure[0] - self._exposure) * self._qualities) + 1
        log_odds: Floats = (
            np.log(_ODDS_OF_WEAR)
            + seen * np.log(if_stayed / if_sank)
            - (seen[0] + 1) * np.log((before + if_stayed) / (before + if_sank))
        )
        return log_odds


def _since(values: Floats) -> Floats:
    return values[::-1].cumsum(axis=0)[::-1]


def _others(values: Floats) -> Floats:
    others: Floats = np.maximum(values.sum(axis=1, keepdims=True) - values, 0)
    return others


def _deviance(observed: Floats, expected: Floats) -> Floats:
    """The square of a z-score, in a form that stays honest for small counts."""
    deviance: Floats = 2 * (observed * np.log(observed / expected) - observed + expected)
    return deviance


def _log_evidence(clicks: Floats, exposure: Floats, prior: Prior) -> Floats:
    clicks = clicks + prior.clicks
    evidence: Floats = gammaln(clicks) - clicks * np.log(exposure + prior.exposure)
    return evidence
