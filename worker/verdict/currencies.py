"""Whether a campaign's revenue adds up amounts in different currencies."""

from dataclasses import replace

from schemas.campaign import Campaign
from worker.core.outcomes import ORDERS_BY_CURRENCY
from worker.core.tally import Tally


def mixed_currencies(campaign: Campaign, tally: Tally) -> list[str]:
    """Empty if there is at most one. The campaign's own stands for the orders that name none."""
    codes = {*+tally.labelled(ORDERS_BY_CURRENCY), *filter(None, [campaign.currency])}
    return sorted(codes) if len(codes) > 1 else []


def without_revenue(tally: Tally) -> Tally:
    amounts = "revenue", "paid", "log_revenue"
    timeline, cohorts = (table.without(*amounts) for table in (tally.timeline, tally.cohorts))
    return replace(tally, timeline=timeline, cohorts=cohorts)
