"""What the campaign's total means for a starved ad, which was shown at few times."""

from dataclasses import replace

import numpy as np

from worker.core.periods import DAY_SECONDS
from worker.core.table import Floats
from worker.model.evidence import Evidence
from worker.verdict.exact_fit import ExactFit

# At even odds of a steady total, the anchor has this many times the real clicks.
_WEIGHT = 5
_NEAR_ZERO = 1e-9


def with_anchor(fit: ExactFit, steadiness: float) -> Evidence:
    """With a last, made-up ad, whose rate is the same in every stratum and so links them all.

    On steady traffic the leader's later clicks are as good to compare a starved ad with as those
    beside it, which is what plain Beta posteriors do.
    """
    evidence = fit.evidence
    due = evidence.open_exposure @ fit.qualities
    exposure = _WEIGHT * steadiness * due
    clicks = exposure * (evidence.open_clicks.sum() + 1) / (due.sum() + 1)
    return replace(
        evidence,
        exposure=np.column_stack([evidence.exposure, evidence.by_period(exposure)]),
        clicks=np.column_stack([evidence.clicks, evidence.by_period(clicks)]),
        open_exposure=np.column_stack([evidence.open_exposure, exposure]),
        open_clicks=np.column_stack([evidence.open_clicks, clicks]),
    )


def part_of_daily_cycle(fit: ExactFit) -> Floats:
    """Per ad, how much of the cycle's variance may be left in its log rate.

    A long period no longer says at which hours an ad was shown. If the ad has a larger share there
    than in a neighbouring period, the excess may all have come at the best hour, or at the worst.
    """
    evidence = fit.evidence
    shares = evidence.exposure / (evidence.exposure.sum(axis=1, keepdims=True) + _NEAR_ZERO)
    around = np.pad(shares, ((1, 1), (0, 0)), "edge")
    excess = (1 - np.minimum(around[:-2], around[2:]) / (shares + _NEAR_ZERO)).clip(0)
    weights = fit.information / (fit.information.sum(axis=0) + _NEAR_ZERO)
    within_period = 1 - np.sinc((evidence.ends - evidence.starts) / DAY_SECONDS) ** 2
    # A small excess is spread over many hours as a rule, so it counts by its square.
    parts: Floats = within_period @ (weights * excess**2) ** 2
    return parts
