"""All that is worked out from a campaign's state. Reports and the dashboard pick from it."""

from typing import Any, NamedTuple, Self

import numpy as np

from adbandit.report.breakdowns import Audience, Breakdowns
from adbandit.report.counts import Counts, RawRates, count_columns
from schemas.campaign import Campaign
from worker.core.state import State
from worker.core.table import Mask
from worker.core.tally import Tally
from worker.verdict.gains import Gains
from worker.verdict.verdict import Verdict


class Analysis(NamedTuple):
    campaign: Campaign
    state: State
    tally: Tally
    """That of the state, folded."""
    verdict: Verdict
    gains: Gains
    breakdowns: Breakdowns
    rates: RawRates

    @classmethod
    def of(cls, campaign: Campaign, state: State) -> Self:
        tally, running = state.as_last_written(), campaign.at(state.now)
        verdict = Verdict.of(running, tally)
        gains, breakdowns = Gains.of(running, verdict), Breakdowns(campaign, tally, verdict)
        return cls(campaign, state, tally, verdict, gains, breakdowns, RawRates(tally))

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
