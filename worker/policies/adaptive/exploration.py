"""From the posterior of the qualities to the rates that ads are chosen by.

Thompson sampling keeps trying every ad that might be best, which costs more than it gains. So its
draws are narrowed, and an ad with little evidence gets a bonus instead, which fades as it is shown.
"""

import math

import numpy as np

from worker.core.plan import Beliefs
from worker.core.table import Floats, Mask
from worker.model.beliefs import betas_around
from worker.policies.adaptive.model import Qualities

# Each click counts this many times in the width of a draw.
_SHARPNESS = 25.0
# The bonus is given in only this share of the draws. An ad that is being tried then shares the
# traffic with the leader, and so can be compared with it.
_SHARE_WITH_BONUS = 0.8
# The bonus starts at about where the best of so many ads should lie, in standard deviations of the
# prior. That goes by the logarithm of their number, within limits.
_START_PER_LOG_ARM, _START_LIMITS = 0.8, (1.15, 2.0)
# A campaign that has run for long is likely to go on for long, and then it pays to look harder.
_GROWTH_PER_DOUBLING, _USUAL_CLICKS = 0.12, 150
# An ad with hardly any orders may sell seldom and dear. Such ads share a further bonus, which grows
# with the root of all clicks. So they are never given up, and yet cost an ever smaller share.
_PRICING_PER_ROOT = 3.0


class Exploration:
    """Per arm, a mixture of Gammas: narrow, narrow with its bonus, and wide if it has changed."""

    def __init__(self, qualities: Qualities, is_unpriced: Mask) -> None:
        rates, doubt = qualities.clicks / qualities.exposure, qualities.doubt.chance
        deviations = np.clip(_START_PER_LOG_ARM * math.log(len(rates)), *_START_LIMITS)
        deviations += _GROWTH_PER_DOUBLING * math.log2(qualities.total_clicks / _USUAL_CLICKS + 0.3)
        bonus_clicks = deviations * np.sqrt(qualities.prior_clicks)
        if is_unpriced.any():
            budget = _PRICING_PER_ROOT * math.sqrt(qualities.total_clicks)
            bonus_clicks += is_unpriced * budget / is_unpriced.sum()
        bonus = bonus_clicks / (qualities.exposure + qualities.pending)
        changed_clicks, changed_rates = qualities.if_changed()
        sharpened = _SHARPNESS * qualities.clicks
        self._rates = np.array([rates, rates + bonus, changed_rates])
        self._clicks = np.array([sharpened, sharpened, changed_clicks])
        shares = 1 - _SHARE_WITH_BONUS, _SHARE_WITH_BONUS
        self._chances = np.vstack([np.outer(shares, 1 - doubt), doubt])

    def beliefs(self) -> Beliefs:
        return betas_around(self._rates, self._clicks, self._chances)

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        """Arms × draws."""
        arms = np.arange(self._rates.shape[1])[:, None]
        ends = self._chances.cumsum(axis=0)[:-1, :, None]
        part = (rng.random((len(arms), count)) > ends).sum(axis=0)
        clicks = self._clicks[part, arms]
        draws: Floats = rng.gamma(clicks) / clicks * self._rates[part, arms]
        return draws
