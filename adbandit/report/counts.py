"""The raw figures of one ad: in all, on one day, or among some viewers."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from adbandit.report.estimates import click_rate
from schemas.campaign import GOALS, Goal
from schemas.money import MILLIONTHS
from worker.core.table import Column, Pairs, Table
from worker.core.tally import Tally
from worker.verdict.baskets import Baskets
from worker.verdict.confidence import Estimate
from worker.verdict.goal import GoalView

RATE_KEYS: dict[Goal, str] = {
    "clicks": "rate",
    "conversions": "conversion_rate",
    "revenue": "revenue_per_thousand",
}
RATE_NAMES: dict[Goal, str] = {
    "clicks": "Click rate",
    "conversions": "Conversion rate",
    "revenue": "Revenue per 1,000 shows",
}
RATE_SCALES: dict[Goal, float] = {"clicks": 1, "conversions": 1, "revenue": 1000 / MILLIONTHS}
"""From the tally's amount per show to the rate that is reported."""


class Counts(NamedTuple):
    shown: int
    clicks: int
    tracked_shown: int
    """The shows for which conversions could count."""
    conversions: int
    revenue: int

    def as_reported(self) -> dict[str, Any]:
        return self._asdict() | {"revenue": self.revenue / MILLIONTHS}


def count_columns(table: Table | Pairs) -> list[Column]:
    """One for each field of `Counts`."""
    tracked = table["shown"] * table["tracked"]
    return [tracked if name == "tracked_shown" else table[name] for name in Counts._fields]


class RawRates:
    def __init__(self, tally: Tally) -> None:
        """The tally must be folded."""
        self._baskets = {goal: Baskets(tally.timeline, goal, len(tally.arms)) for goal in GOALS[1:]}
        self._design_effects = dict.fromkeys(GOALS, np.ones(len(tally.arms)))
        if len(tally.cohorts):
            for goal in ("clicks", *(goal for goal, found in self._baskets.items() if found)):
                view = GoalView(replace(tally, pairs=Pairs.of()), goal)
                self._design_effects[goal] = view.allowance("arm").design_effect

    def of(self, arm: int, counts: Counts) -> dict[str, Any]:
        effect = float(self._design_effects["clicks"][arm])
        row = counts.as_reported()
        row |= with_interval("rate", click_rate(counts.shown / effect, counts.clicks / effect))
        for goal, baskets in self._baskets.items():
            total, effect = getattr(counts, goal), float(self._design_effects[goal][arm])
            rate = baskets.per_show(arm, total, counts.tracked_shown, effect)
            row |= with_interval(RATE_KEYS[goal], rate, RATE_SCALES[goal])
        return row


def with_interval(name: str, estimate: Estimate | None, scale: float = 1) -> dict[str, Any]:
    values = [each * scale for each in estimate] if estimate else [None] * 3
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
