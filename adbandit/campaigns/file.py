"""Campaigns from a TOML file: what the file asks for, and how that differs from what runs."""

import tomllib
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from adbandit.campaigns.attributes import describe_attributes
from adbandit.campaigns.describe import describe_flight, public_terms
from adbandit.campaigns.names import tidy
from schemas.campaign import Campaign, Context, Terms
from schemas.edits import replace_terms
from schemas.errors import UserError, explain
from schemas.flights import Flight
from schemas.values import Name
from worker.control.campaigns import lost_campaign, newer_of

Finder = Callable[[str], Campaign | None]

_PLAIN_TERMS = (
    *("policy", "goal", "window", "conversion_window", "currency"),
    *("max_age", "holdout", "prove"),
)
# A flight's start is five tables deep. Far more would exhaust the stack of the code that reads it.
_DEEPEST, _TOO_DEEP = 20, "its lists or tables are nested too deeply"


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    campaigns: dict[Name, Terms]


def read_campaign_file(path: Path, find: Finder = lambda _: None) -> dict[str, Terms]:
    """`find` gives the stored campaign of a name, whose own spelling of names is respected."""
    if not path.exists():
        raise UserError(f"{path}: there is no such file")
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{path}: a TOML file must be saved as UTF-8") from None
    except ValueError as error:
        raise UserError(f"{path}: {error}") from None
    except RecursionError:
        raise UserError(f"{path}: {_TOO_DEEP}") from None
    if _depth(content) > _DEEPEST:
        raise UserError(f"{path}: {_TOO_DEEP}")

    if isinstance(tables := content.get("campaigns"), dict):
        content["campaigns"] = tidied = {}
        for typed, table in tables.items():
            name = tidy(typed, find)
            if name in tidied:
                raise UserError(f"{path}: the campaign {name!r} is listed twice")
            tidied[name] = _with_tidy_attributes(_with_tidy_arms(name, table, find))
    try:
        return _File.model_validate(content).campaigns
    except ValidationError as error:
        raise UserError(f"{path}: {explain(error)}") from None


def _depth(content: object) -> int:
    depth, level = 0, [content]
    while level := [each for each in level if isinstance(each, dict | list)]:
        level = [v for each in level for v in (each.values() if isinstance(each, dict) else each)]
        depth += 1
    return depth


def _with_tidy_arms(name: str, table: Any, find: Finder) -> Any:
    """Whatever has the wrong type is left as it is, for validation to name."""
    if not isinstance(table, dict) or not isinstance(table.get("arms"), list):
        return table

    @cache
    def stored() -> set[str]:
        campaign = find(name)
        return set(campaign.arms if campaign else ())

    def tidy_arm(arm: Any, listed: list[Any]) -> Any:
        if not isinstance(arm, str):
            return arm
        return tidy(arm, lambda typed: typed in listed or typed in stored())

    arms = [tidy_arm(arm, []) for arm in table["arms"]]
    table = table | {"arms": arms}
    for term in ("paused", "removed"):
        if isinstance(table.get(term), list):
            table[term] = [tidy_arm(arm, arms) for arm in table[term]]
    if isinstance(table.get("removed"), list):
        # An arm that the campaign has may be moved from `arms` to `removed`.
        listed, removed = set(map(str, arms)), dict.fromkeys(map(str, table["removed"]))
        arms += [arm for arm in removed if arm not in listed and arm in stored()]
    if isinstance(table.get("flights"), dict):
        flights: dict[str, Any] = {}
        for typed, flight in table["flights"].items():
            if (arm := tidy_arm(typed, arms)) in flights:
                raise UserError(f"campaigns.{name}.flights: {arm!r} is listed twice")
            flights[arm] = _with_times_as_text(flight)
        table["flights"] = flights
    return table


def _with_times_as_text(flight: Any) -> Any:
    """As text, a date written 20270301 is refused. As a number, it would be an epoch time."""
    if not isinstance(flight, dict):
        return flight
    return flight | {end: str(flight[end]) for end in ("starts", "ends") if end in flight}


def _with_tidy_attributes(table: Any) -> Any:
    if not isinstance(table, dict) or not isinstance(table.get("context"), dict):
        return table
    context: dict[str, Any] = {}
    for typed, kind in table["context"].items():
        if (name := tidy(typed)) in context:
            raise UserError(f"context: {name!r} is listed twice")
        context[name] = kind
    return table | {"context": context}


def running_campaigns(
    wanted: Mapping[str, Terms], stored: Mapping[str, Campaign], published: Mapping[str, Campaign]
) -> dict[str, Campaign]:
    """Those of the wanted campaigns that exist. Raises if any of them could not be applied."""
    running = {}
    for name, terms in wanted.items():
        if not (current := newer_of(stored.get(name), published.get(name))):
            continue
        if name not in stored or stored[name].generation != current.generation:
            raise lost_campaign(name)
        try:
            current.revised(**terms_to_apply(current, terms))
        except ValidationError as error:
            raise UserError(
                f"campaigns.{name}: {explain(error)}, counting the arms that the campaign has "
                "already, which are paused and kept if the file leaves them out"
            ) from None
        running[name] = current
    return running


def terms_to_apply(current: Campaign, wanted: Terms) -> dict[str, Any]:
    try:
        return replace_terms(current, wanted)
    except ValueError as error:
        raise UserError(f"campaigns.{current.name}: {error}") from None


def describe_changes(current: Campaign | None, wanted: Terms) -> list[str]:
    if not current:
        return list(_creation(wanted))
    changed = current.revised(**terms_to_apply(current, wanted))
    before, after = public_terms(current), public_terms(changed)
    if changed.conversion_ms and changed.conversion_ms == current.conversion_ms:
        # Whether the window is stated or is the goal's own matters once the goal changes.
        for terms, campaign in ((before, current), (after, changed)):
            terms["conversion_window"] += "" if campaign.conversion_window else " by default"
    was_paused, is_paused = set(current.paused), set(changed.paused)
    removed = set(changed.removed) - set(current.removed)
    return [
        *(
            f"{term}: {_in_words(before[term])} → {_in_words(after[term])}"
            for term in _PLAIN_TERMS
            if before[term] != after[term]
        ),
        *_context_changes(current.context, changed.context),
        *(f"add {arm}" for arm in changed.arms[len(current.arms) :]),
        *(f"pause {arm}" for arm in sorted(is_paused - was_paused)),
        *(f"resume {arm}" for arm in sorted(was_paused - is_paused - removed)),
        *(f"remove {arm} for good" for arm in sorted(removed)),
        *_flight_changes(
            {arm: flight for arm, flight in current.flights.items() if arm not in removed},
            changed.flights,
        ),
    ]


def _creation(wanted: Terms) -> Iterator[str]:
    terms = "policy {policy}, window {window}, max_age {max_age}, holdout {holdout:g}"
    if wanted.conversion_ms:
        terms += ", goal {goal}, conversion_window {conversion_window}"
    if wanted.currency:
        terms += ", currency {currency}"
    if wanted.prove:
        terms += ", prove"
    yield f"create: arms {len(wanted.arms)}, {terms.format_map(public_terms(wanted))}"
    yield from _context_changes({}, wanted.context)
    yield from (f"pause {arm}" for arm in sorted(set(wanted.paused)))
    yield from (f"remove {arm} for good" for arm in sorted(wanted.removed))
    yield from _flight_changes({}, wanted.flights)


def _in_words(value: object) -> object:
    return "on" if value is True else "off" if value is None or value is False else value


def _flight_changes(current: Mapping[str, Flight], wanted: Mapping[str, Flight]) -> Iterator[str]:
    for arm in {**current, **wanted}:
        before, after = (flights.get(arm, Flight()) for flights in (current, wanted))
        if before != after:
            yield f"flight of {arm}: {describe_flight(before)} → {describe_flight(after)}"


def _context_changes(current: Context, wanted: Context) -> Iterator[str]:
    before, after = describe_attributes(current), describe_attributes(wanted)
    for name in before | after:
        if name not in after:
            yield f"drop attribute {name}"
        elif name not in before:
            yield f"add attribute {after[name]}"
        elif before[name] != after[name]:
            yield f"attribute {before[name]} → {after[name]}"
