"""All that is worked out from a campaign's state. Reports and the dashboard pick from it."""

from typing import Any, NamedTuple, Self

import numpy as np

from adbandit.report.breakdowns import Audience, Breakdowns
from adbandit.report.counts import Counts, RawRates, count_columns
from adbandit.report.verdict import Verdict
from schemas.campaign import Campaign
from schemas.values import MILLIONTHS
from worker.core.state import State
from worker.core.table import Mask
from worker.core.tally import Tally


class Analysis(NamedTuple):
    campaign: Campaign
    state: State
    tally: Tally
    """That of the state, folded."""
    verdict: Verdict
    breakdowns: Breakdowns
    rates: RawRates

    @classmethod
    def of(cls, campaign: Campaign, state: State) -> Self:
        tally = state.as_last_written()
        verdict = Verdict.of(campaign.at(state.now), tally)
        breakdowns, rates = Breakdowns(campaign, tally, verdict), RawRates(tally, verdict.worth)
        return cls(campaign, state, tally, verdict, breakdowns, rates)

    def gain(self) -> float | None:
        """The lift as an amount of the goal, over the periods in which it was measured."""
        if not (lift := self.verdict.lift):
            return None
        rows, judged, goal = self.tally.timeline, self.verdict.judged, self.campaign.goal
        measured = np.isin(rows["second"], judged["second"][judged["holdout"] > 0], kind="sort")
        earned = int(rows[goal] @ (measured & (rows["holdout"] == 0)))
        return earned * lift.value / (1 + lift.value) / (MILLIONTHS if goal == "revenue" else 1)

    def row_of(self, audience: Audience, arm: int) -> dict[str, Any]:
        """One ad's figures among the viewers who had one value."""
        chance = audience.chances[arm]
        return (
            {"value": audience.label, "arm": self.campaign.arms[arm], "removed": False}
            | self.rates.of(arm, Counts._make(audience.counts[arm].tolist()))
            | {"chance_best": None if np.isnan(chance) else float(chance)}
        )

    def rows_by(self, attribute: str, is_listed: Mask) -> list[dict[str, Any]]:
        """A removed ad's counts by value are deleted, so it has one row for all its viewers."""
        rows = [
            self.row_of(audience, arm)
            for audience in self.breakdowns.by(attribute)
            for arm in np.flatnonzero(audience.shown * is_listed).tolist()
        ]
        timeline = self.tally.timeline
        counts = np.zeros((len(is_listed), len(Counts._fields)), np.int64)
        np.add.at(counts, timeline["arm"], np.transpose(count_columns(timeline)))
        everyone = Audience(None, counts, np.full(len(counts), np.nan))
        removed = (arm for arm in sorted(self.tally.removed) if is_listed[arm] and counts[arm, 0])
        return rows + [self.row_of(everyone, arm) | {"removed": True} for arm in removed]
