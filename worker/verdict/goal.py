"""A tally with the goal in the place of clicks, and how far its counts can be trusted."""

from typing import Literal, NamedTuple, Self

import numpy as np

from schemas.campaign import Goal
from worker.core.table import Column, Floats, Ints, Mask, Table
from worker.core.tally import Tally
from worker.model.condensing import condensed
from worker.model.goal import as_clicks
from worker.model.pieces import converted, overview_of
from worker.model.positions import by_worth, in_one_position, measure_positions
from worker.verdict.baskets import Baskets
from worker.verdict.design_effect import design_effects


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

    def with_misses(self, misses: Floats) -> Floats:
        """The dispersion of shows of which this share is not clicked."""
        large, small = np.maximum(self.dispersion, 1), np.minimum(self.dispersion, 1)
        dispersion: Floats = (large - 1 + misses) * small
        return dispersion


class GoalView:
    def __init__(self, tally: Tally, goal: Goal) -> None:
        """The tally must be folded."""
        view = as_clicks(tally, goal)
        self.tally, self.unit = view.tally, view.unit
        """One of the tally's clicks stands for `unit` conversions, or millionths of revenue."""
        self.positions = measure_positions(view.tally.timeline, view.tally.timeline_pieces)
        if tally.timeline_pieces:
            self.tally = condensed(in_one_position(view.tally, self.positions.worth))
        self.unit_variance = 0.0
        """Of its logarithm. All ads share it, so it widens their ranges and decides nothing."""
        self.headroom = 1.0
        """It raises the upper end of a range, since a total is low if it lacks its rare orders."""
        overview = overview_of(tally)
        shown, clicks, orders = (int(overview[x].sum()) for x in ("shown", "clicks", "converted"))
        self.clicks_per_show = max(clicks, orders) / max(shown, 1)
        """The real ones, whatever the goal is. Swings are timed by them."""
        self._baskets = None
        if goal != "clicks":
            self._baskets = Baskets(_in_two_sides(overview), goal, len(tally.arms))
        if self._baskets:
            self._caps = view.caps
            self.unit *= self._baskets.loading(self._caps)
            self.unit_variance = self._baskets.loading_variance(self._caps)
            self.headroom = self._baskets.headroom()
        self.by_arm = self.allowance("arm")

    def allowance(self, dimension: Literal["arm", "holdout"]) -> Allowance:
        groups = len(self.tally.arms) if dimension == "arm" else 2
        dispersion, effects, capping, only_capped = Allowance.none(groups)
        if self._baskets:
            dispersion = self._baskets.dispersion(dimension, groups, self._caps)
            capping = self._baskets.capping_variance(dimension, groups, self._caps)
            only_capped = self._baskets.has_only_capped(dimension, groups, self._caps)
        if len(self.tally.cohorts):
            # Removed ads have no cohorts left, so they are taken to have had users like the rest.
            rows = _in_two_sides(self.tally.kept_rows(self.tally.timeline))
            shown = np.bincount(rows[dimension], rows["shown"], groups).astype(float)
            cohorts = _in_two_sides(self.tally.cohorts)
            effects = design_effects(cohorts, dimension, shown, dispersion)
        return Allowance(dispersion, effects, capping, only_capped)

    def by_worth(self, rows: Table) -> Table:
        return by_worth(rows, self.positions.worth) if "slot" in rows else rows

    def for_audiences(self) -> Tally:
        """In one position, and cut down to as many shows as would tell the same with no users."""
        tally = in_one_position(self.tally, self.positions.worth)
        if not len(tally.cohorts) or not len(rows := tally.timeline):
            return tally
        share = rows["shown"].sum() / (rows["shown"] @ self.by_arm.design_effect[rows["arm"]])
        return converted(
            tally,
            lambda rows: rows.scaled(share, "shown", "clicks", "extra_weight"),
            lambda pairs: pairs.scaled(share, "shown", "clicks"),
        )


def _in_two_sides(rows: Table) -> Table:
    """The policy's, and the holdout's."""
    return rows.replace(holdout=np.minimum(rows["holdout"], 1)) if "holdout" in rows else rows
