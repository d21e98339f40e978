"""The default policy: Thompson sampling for late clicks, daily tides and ads that wear out."""

from functools import cache

from worker.core.sampler import Fit, even_split
from worker.core.table import Floats, Mask
from worker.core.tally import Tally
from worker.policies.adaptive.model import Model
from worker.policies.beliefs import Beliefs

# Split evenly whatever the evidence says, so that no ad is shut out for good.
_EVEN_SHARE = 0.001


def fit(tally: Tally) -> Fit:
    model = Model(tally)

    @cache
    def beliefs(segment: int) -> Beliefs:
        return model.beliefs(segment, sharpened=True)

    def chances(eligible: Mask, segment: int, count: int) -> Floats:
        best = beliefs(segment).chance_of_best(eligible)
        return (1 - _EVEN_SHARE) * best + _EVEN_SHARE * even_split(eligible)

    return chances
