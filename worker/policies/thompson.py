"""Thompson sampling, as in Chapelle and Li (2011).

An arm is drawn with the chance that it is best under Beta(1 + clicks, 1 + shown − clicks).
"""

from worker.core.chances import Chances, Fit, Scope
from worker.core.tally import Tally
from worker.model.beliefs import Beliefs


def fit(tally: Tally, scope: Scope) -> Fit:
    shown, clicks = (counts[scope.active].astype(float) for counts in tally.shown_and_clicks())
    beliefs = Beliefs(1 + clicks, 1 + shown - clicks)
    return lambda eligible, _viewers: Chances(beliefs.chance_of_best(eligible))
