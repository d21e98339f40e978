"""The default policy: Thompson sampling for late clicks, daily tides and ads that wear out."""

from functools import partial

from worker.core.sampler import Fit, even_split
from worker.core.table import Floats, Ints, Mask
from worker.core.tally import Tally
from worker.policies import thompson
from worker.policies.adaptive.model import Model
from worker.policies.beliefs import ChanceOfBest

# Split evenly whatever the evidence says, so that no ad is shut out for good.
_EVEN_SHARE = 0.001


def fit(tally: Tally, active: Ints) -> Fit:
    return _with_even_share(ChanceOfBest(partial(Model(tally, active).beliefs, sharpened=True)))


def stand_in(tally: Tally, active: Ints) -> Fit:
    return _with_even_share(thompson.fit(tally, active))


def _with_even_share(best: Fit) -> Fit:
    def chances(eligible: Mask, segment: int, count: int) -> Floats:
        even = _EVEN_SHARE * even_split(eligible)
        return (1 - _EVEN_SHARE) * best(eligible, segment, count) + even

    return chances
