"""A tally with the goal in the place of clicks, and how far its counts can be trusted."""

from dataclasses import replace
from typing import Literal, NamedTuple, Self

import numpy as np

from adbandit.report.baskets import Baskets
from adbandit.report.design_effect import design_effects
from schemas.campaign import Goal
from worker.core.table import Column, Floats, Ints, Mask, Table
from worker.core.tally import Tally
from worker.policies.adaptive.goal import as_clicks
from worker.policies.adaptive.positions import by_worth, in_one_position


class Allowance(NamedTuple):
    """For all that makes counts tell less than as many clicks by different users would.

    Arrays have an entry for each arm, or for the policy and the holdout.
    """

    dispersion: Floats
    """What the sizes of baskets give."""
    design_effect: Floats
    capping_variance: Floats
    has_only_capped: Mask
    """Such an ad's rate may be far too low, so it is not ranked yet."""

    @classmethod
    def none(cls, groups: int) -> Self:
        return cls(np.ones(groups), np.ones(groups), np.zeros(groups), np.zeros(groups, bool))

    def of(self, arms: Ints) -> Self:
        columns: list[Column] = [each[arms] for each in self]
        return type(self)(*columns)

    def factors(self, measured: Floats, least: float = 1) -> Floats:
        """By which to multiply variances, given the dispersion that was measured over time.

        That includes what large baskets add. `least` is what clicks alone must have.
        """
        large, small = np.maximum(self.dispersion, 1), np.minimum(self.dispersion, 1)
        factors: Floats = np.maximum(measured, large - 1 + least) * small * self.design_effect
        return factors


class GoalView:
    def __init__(self, tally: Tally, goal: Goal, worth: Floats) -> None:
        """The tally must be folded. `worth` is that of each position."""
        view, self._worth = as_clicks(tally, goal), worth
        self.tally, self.unit = view.tally, view.unit
        """One of the tally's clicks stands for `unit` conversions, or millionths of revenue."""
        self.unit_variance = 0.0
        self._baskets = None if goal == "clicks" else Baskets(tally.timeline, goal, len(tally.arms))
        if self._baskets:
            self._caps = view.caps
            self.unit *= self._baskets.loading(self._caps)
            self.unit_variance = self._baskets.loading_variance(self._caps)

    def allowance(self, dimension: Literal["arm", "holdout"]) -> Allowance:
        groups = len(self.tally.arms) if dimension == "arm" else 2
        dispersion, effects, capping, only_capped = Allowance.none(groups)
        if self._baskets:
            dispersion = self._baskets.dispersion(dimension, groups, self._caps)
            capping = self._baskets.capping_variance(dimension, groups, self._caps)
            only_capped = self._baskets.has_only_capped(dimension, groups, self._caps)
        if len(self.tally.cohorts):
            # Removed ads have no cohorts left, so they are taken to have had users like the rest.
            rows = self.by_worth(self.tally.kept_rows(self.tally.timeline))
            cohorts = self.by_worth(self.tally.cohorts)
            shown = np.bincount(rows[dimension], rows["shown"], groups).astype(float)
            effects = design_effects(cohorts, dimension, shown, dispersion)
        return Allowance(dispersion, effects, capping, only_capped)

    def by_worth(self, rows: Table) -> Table:
        return by_worth(rows, self._worth) if "slot" in rows else rows

    def for_audiences(self, design_effects: Floats) -> Tally:
        """In one position, and cut down to as many shows as would tell the same with no users."""
        tally = in_one_position(self.tally, self._worth)
        if not len(tally.cohorts) or not len(tally.pairs) or not len(rows := tally.timeline):
            return tally
        share = rows["shown"].sum() / (rows["shown"] @ design_effects[rows["arm"]])
        timeline = rows.scaled(share, "shown", "clicks", "extra_weight")
        pairs = tally.pairs.scaled(share, "shown", "clicks")
        return replace(tally, timeline=timeline, pairs=pairs)
