"""Letting periods share their level, as far as the campaign's total has been steady.

A starved ad was mostly shown early, beside few of the leader's clicks. On steady traffic the
leader's later clicks are as good to compare it with, which is what plain Beta posteriors do. No
claim rests on this, since a dull first hour can be too short to show in the total.
"""

from dataclasses import replace

import numpy as np

from worker.core.table import Floats
from worker.model.evidence import Evidence
from worker.verdict.dispersion import Dispersion
from worker.verdict.exact_fit import ExactFit

# On steady traffic the anchor has this many times the real clicks. It falls by the square of any
# dispersion beyond that of chance, and has a quarter left at this much.
_STEADY_WEIGHT, _EXCESS = 10, 0.2


def with_anchor(fit: ExactFit, by_chance: Floats) -> Evidence:
    """With a last, made-up ad, whose rate is the same in every stratum and so links them all."""
    evidence = fit.evidence
    clicks, due = evidence.open_clicks.sum(axis=1), evidence.open_exposure * fit.qualities
    level = (clicks.sum() + 1) / (due.sum() + 1)
    exposure, variances = due.sum(axis=1), level * due @ by_chance
    totals = Dispersion.of((clicks - level * exposure)[:, None], variances[:, None])
    exposure *= _STEADY_WEIGHT / (1 + (totals.for_ranges - 1) / _EXCESS) ** 2
    return replace(
        evidence,
        exposure=np.column_stack([evidence.exposure, evidence.by_period(exposure)]),
        clicks=np.column_stack([evidence.clicks, evidence.by_period(level * exposure)]),
        open_exposure=np.column_stack([evidence.open_exposure, exposure]),
        open_clicks=np.column_stack([evidence.open_clicks, level * exposure]),
    )
