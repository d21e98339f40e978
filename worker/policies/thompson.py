"""Thompson sampling, as in Chapelle and Li (2011).

An arm is drawn with the chance that it is best under Beta(1 + clicks, 1 + shown − clicks).
"""

from worker.core.sampler import Fit
from worker.core.table import Ints
from worker.core.tally import Tally
from worker.policies.beliefs import Beliefs, ChanceOfBest


def fit(tally: Tally, active: Ints) -> Fit:
    shown, clicks = (counts[active].astype(float) for counts in tally.shown_and_clicks())
    return ChanceOfBest(lambda _segment: Beliefs(1 + clicks, 1 + shown - clicks))
