"""Thompson sampling, as in Chapelle and Li (2011).

An arm is drawn with the chance that it is best under Beta(1 + clicks, 1 + shown − clicks).
"""

from worker.core.chances import Scope
from worker.core.plan import Plan
from worker.core.tally import Tally
from worker.model.beliefs import betas


def fit(tally: Tally, scope: Scope) -> Plan:
    shown, clicks = (counts[scope.active].astype(float) for counts in tally.shown_and_clicks())
    return Plan(scope.active, betas(1 + clicks, 1 + shown - clicks))
