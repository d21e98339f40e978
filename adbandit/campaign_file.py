"""Campaigns from a TOML file: what the file asks for, and how that differs from what runs."""

import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from adbandit.attributes import describe_attributes
from adbandit.names import tidy
from schemas.campaign import Campaign, Context, Terms
from schemas.errors import UserError, explain
from schemas.values import Name
from worker.control.campaigns import lost_campaign, newer_of

Finder = Callable[[str], Campaign | None]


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
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path}: {error}") from None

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


def _with_tidy_arms(name: str, table: Any, find: Finder) -> Any:
    """Whatever has the wrong type is left as it is, for validation to name."""
    if not isinstance(table, dict) or not isinstance(table.get("arms"), list):
        return table

    def is_stored(arm: str) -> bool:
        campaign = find(name)
        return campaign is not None and arm in campaign.arms

    def tidy_each(arms: list[Any], is_known: Callable[[str], bool]) -> list[Any]:
        return [tidy(arm, is_known) if isinstance(arm, str) else arm for arm in arms]

    table = table | {"arms": tidy_each(table["arms"], is_stored)}
    if isinstance(table.get("paused"), list):
        table["paused"] = tidy_each(table["paused"], table["arms"].__contains__)
    return table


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
            current.revised(**current.merged_terms(terms))
        except ValidationError as error:
            raise UserError(
                f"campaigns.{name}: {explain(error)}, counting the arms that the campaign has "
                "already, which are paused and kept if the file leaves them out"
            ) from None
        running[name] = current
    return running


def describe_changes(current: Campaign | None, wanted: Terms) -> list[str]:
    if not current:
        terms = "policy {policy}, window {window}, max_age {max_age}, holdout {holdout:g}"
        created = f"create: arms {len(wanted.arms)}, {terms.format_map(wanted.model_dump())}"
        return [created, *_context_changes({}, wanted.context)]
    before, after = current.model_dump(), current.merged_terms(wanted)
    was_paused, is_paused = set(current.paused), set(after["paused"])
    return [
        *(
            f"{field}: {before[field]} → {after[field]}"
            for field in ("policy", "window", "max_age", "holdout")
            if before[field] != after[field]
        ),
        *_context_changes(current.context, wanted.context),
        *(f"add {arm}" for arm in after["arms"][len(current.arms) :]),
        *(f"pause {arm}" for arm in sorted(is_paused - was_paused)),
        *(f"resume {arm}" for arm in sorted(was_paused - is_paused)),
    ]


def _context_changes(current: Context, wanted: Context) -> Iterator[str]:
    before, after = describe_attributes(current), describe_attributes(wanted)
    for name in before | after:
        if name not in after:
            yield f"drop attribute {name}"
        elif name not in before:
            yield f"add attribute {after[name]}"
        elif before[name] != after[name]:
            yield f"attribute {before[name]} → {after[name]}"
