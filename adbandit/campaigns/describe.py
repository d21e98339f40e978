"""A campaign's definition as commands show it. Times are epoch milliseconds."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rich.table import Table

from adbandit.campaigns.attributes import describe_attributes
from adbandit.output import terminal
from schemas.campaign import Campaign, Terms
from schemas.flights import Flight
from schemas.times import format_duration, rfc3339

_MOST_REMOVED_NAMED = 10


def public_terms(terms: Terms) -> dict[str, Any]:
    """With the conversion window that is in force, which may come from the goal."""
    window = format_duration(terms.conversion_ms) if terms.conversion_ms else None
    fields = terms.model_dump(include={*Terms.model_fields, "generation"})
    return fields | {"conversion_window": window}


def campaign_as_json(campaign: Campaign, now: int) -> dict[str, Any]:
    statuses = {arm: flight.status_at(now) for arm, flight in campaign.flights.items()}
    return {"name": campaign.name} | public_terms(campaign) | {"flight_status": statuses}


def describe_flight(flight: Flight) -> str:
    times = {"from": flight.starts, "until": flight.ends}
    parts = [f"{word} {rfc3339(ms).replace('.000', '')}" for word, ms in times.items() if ms]
    if flight.min_share:
        parts.append(f"with at least {_percent(flight.min_share)}")
    return " ".join(parts) or "none"


def print_campaign(campaign: Campaign, now: int, as_json: bool) -> None:
    fields = campaign_as_json(campaign, now)
    if as_json:
        terminal.print_json(fields)
        return
    terms = "{name}: policy {policy}, window {window}, max age {max_age}, holdout {holdout:g}"
    terminal.say(terms.format_map(fields) + ", prove" * campaign.prove, "bold")
    goal = f"goal {campaign.goal}, conversion window {fields['conversion_window'] or 'off'}"
    terminal.say(f"{goal}, currency {campaign.currency}" if campaign.currency else goal)
    if campaign.context:
        terminal.say(f"context: {'; '.join(describe_attributes(campaign.context).values())}")
    paused = set(campaign.paused)
    for arm in campaign.kept_arms:
        notes = ["paused"] if arm in paused else []
        if (flight := campaign.flights.get(arm, Flight())) != Flight():
            notes.append(f"flight {flight.status_at(now)}: {describe_flight(flight)}")
        terminal.say(f"  {arm} ({'; '.join(notes)})" if notes else f"  {arm}")
    if named := campaign.removed[-_MOST_REMOVED_NAMED:]:
        earlier = len(campaign.removed) - len(named)
        rest = f" and {earlier:,} earlier, which --json lists" if earlier else ""
        terminal.say(f"removed: {', '.join(named)}{rest}")


def campaigns_table(campaigns: Sequence[Campaign], now: int) -> Table:
    rows = [_row(campaign, now) for campaign in campaigns]
    # With every column, the table is too wide for most terminals.
    unused = {"Goal": "clicks", "Removed": 0, "Flights": "", "Conversion window": "off"}
    unused["Prove"] = ""
    headings = [name for name in rows[0] if any(row[name] != unused.get(name) for row in rows)]
    table = terminal.table(*headings, left=headings.index("Ads"))
    for row in rows:
        table.add_row(*(terminal.text(row[name]) for name in headings))
    return table


def _row(campaign: Campaign, now: int) -> dict[str, object]:
    fields = campaign_as_json(campaign, now)
    flights = Counter(fields["flight_status"].values())
    statuses = filter(flights.get, ("waiting", "running", "over"))
    return {
        "Campaign": campaign.name,
        "Policy": campaign.policy,
        "Goal": campaign.goal,
        "Ads": len(campaign.kept_arms),
        "Paused": len(campaign.paused),
        "Removed": len(campaign.removed),
        "Flights": ", ".join(f"{flights[status]} {status}" for status in statuses),
        "Attributes": len(campaign.context),
        "Window": fields["window"],
        "Conversion window": fields["conversion_window"] or "off",
        "Max age": fields["max_age"],
        "Holdout": _percent(campaign.holdout),
        "Prove": "yes" * campaign.prove,
    }


def _percent(share: float) -> str:
    return f"{share * 100:.10g}%"
