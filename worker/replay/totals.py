"""A campaign's sums over all its ads, as the commands that read the topics report them."""

from typing import NamedTuple, Self

from schemas.campaign import Campaign
from schemas.money import MILLIONTHS
from worker.core.table import TOTALS
from worker.core.tally import Tally


class Totals(NamedTuple):
    shown: int = 0
    clicks: int = 0
    conversions: int | None = None
    """None, as is the revenue, for a campaign that counts no conversions and has none."""
    revenue: float | None = None
    """In the campaign's currency."""

    @classmethod
    def of(
        cls, campaign: Campaign, shown: int, clicks: int, conversions: int, millionths: int
    ) -> Self:
        if campaign.conversion_ms or conversions:
            return cls(shown, clicks, conversions, millionths / MILLIONTHS)
        return cls(shown, clicks)

    @classmethod
    def of_tally(cls, campaign: Campaign, tally: Tally) -> Self:
        return cls.of(campaign, *(tally.totals[measure].total() for measure in TOTALS))

    def __str__(self) -> str:
        words = f"{self.shown:,} shown, {self.clicks:,} clicks"
        if self.conversions is None:
            return words
        return f"{words}, {self.conversions:,} conversions, {self.revenue:,.2f} in revenue"
