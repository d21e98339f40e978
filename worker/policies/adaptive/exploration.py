"""From the posterior of the qualities to the rates that ads are chosen by.

Thompson sampling keeps trying every ad that might be best, which costs more than it gains. So its
draws are narrowed, and an ad with little evidence gets a bonus instead, which fades as it is shown.
"""

import math

import numpy as np
from scipy.special import ndtri

from worker.core.table import Floats
from worker.policies.adaptive.model import Qualities
from worker.policies.beliefs import Beliefs

# Each click counts this many times in the width of a draw.
_SHARPNESS = 20.0
# The bonus is given in only this share of the draws. An ad that is being tried then shares the
# traffic with the leader, and so can be compared with it.
_SHARE_WITH_BONUS = 0.7
# The bonus starts at where the best of so many ads should lie, in standard deviations of the prior.
# It grows slowly with the campaign's clicks, so that an unlucky start is not the end of an ad.
_START_LIMITS, _GROWTH_PER_DOUBLING, _USUAL_CLICKS = (1.25, 2.0), 0.05, 150
# The longer a campaign has run, the more a wrong leader would still cost. So a growing share of the
# draws keeps its full width, until this many ads are drawn wide each time.
_MOST_WIDE, _CLICKS_FOR_HALF_WIDE = 1.4, 1000


class Exploration:
    """Per arm, a mixture of Gammas: narrow, narrow with its bonus, wide, and if it has changed."""

    def __init__(self, qualities: Qualities) -> None:
        rates, doubt = qualities.clicks / qualities.exposure, qualities.doubt.chance
        deviations = np.clip(ndtri(1 - 0.5 / (len(rates) + 1)), *_START_LIMITS)
        deviations += _GROWTH_PER_DOUBLING * math.log2(qualities.total_clicks / _USUAL_CLICKS + 0.3)
        bonus_clicks = deviations * np.sqrt(qualities.prior_clicks)
        bonus = bonus_clicks / (qualities.exposure + qualities.pending)
        changed_clicks, changed_rates = qualities.if_changed()
        sharpened = _SHARPNESS * qualities.clicks
        self._rates = np.array([rates, rates + bonus, rates, changed_rates])
        self._clicks = np.array([sharpened, sharpened, qualities.clicks, changed_clicks])
        grown = qualities.total_clicks / (qualities.total_clicks + _CLICKS_FOR_HALF_WIDE)
        wide = grown * min(_MOST_WIDE / len(rates), 1)
        shares = (1 - wide) * (1 - _SHARE_WITH_BONUS), (1 - wide) * _SHARE_WITH_BONUS, wide
        self._chances = np.vstack([np.outer(shares, 1 - doubt), doubt])

    def beliefs(self) -> Beliefs:
        return Beliefs.around(self._rates, self._clicks, self._chances)

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        """Arms × draws."""
        arms = np.arange(self._rates.shape[1])[:, None]
        ends = self._chances.cumsum(axis=0)[:-1, :, None]
        part = (rng.random((len(arms), count)) > ends).sum(axis=0)
        clicks = self._clicks[part, arms]
        draws: Floats = rng.gamma(clicks) / clicks * self._rates[part, arms]
        return draws
