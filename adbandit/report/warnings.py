"""The common mistakes of an integration, as the counts give them away."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from adbandit.report.estimates import delay_quantile
from adbandit.report.figures import counted, some_of
from schemas.campaign import SEGMENT, Campaign
from schemas.times import format_duration
from worker.core.outcomes import CLICK_OUTCOMES
from worker.core.state import IMPRESSION_OUTCOMES, State
from worker.core.tally import Tally
from worker.verdict.currencies import mixed_currencies

_ENOUGH_RECORDS = 10
_ENOUGH_SHOWS = 1000
_CLICKS_DUE = 20
_OLD_ENOUGH_MS = 300_000
_LOW_RATE = 0.05
# Below this share, unmatched or late clicks are the strays that every campaign has.
_STRAY_SHARE = 0.1
# If a new value needs more than this share of the shows, values with real traffic are kept out.
_CROWDED_SHARE = 0.01


def warnings_for(campaign: Campaign, state: State, tally: Tally) -> Iterator[str]:
    """`tally` is that of the state, folded."""
    outcomes = state.recent_outcomes()
    shown, clicks = (int(counts.sum()) for counts in tally.shown_and_clicks())

    def most(some: tuple[str, ...], of: tuple[str, ...]) -> bool:
        records = sum(outcomes[name] for name in of)
        return records >= _ENOUGH_RECORDS and 2 * sum(outcomes[name] for name in some) > records

    if state.incomplete:
        yield "The counts are incomplete: they were rebuilt with --accept-loss."
    if silent := _shows_with_clicks_overdue(campaign, tally, state.now):
        yield (
            f"No clicks have arrived for the last {silent:,} shows. Check that clicks reach the "
            "feedback topic, with this campaign's name and a click type."
        )
    yield from _feedback_for_no_ad(outcomes)
    is_explained = (
        2 * (outcomes["no_slot"] + outcomes["wrong_arm"]) > outcomes["unmatched"] + outcomes["late"]
    )
    if most(("unmatched", "late"), CLICK_OUTCOMES) and not is_explained:
        yield _why_clicks_miss(campaign, state)
    if most(("repeated",), IMPRESSION_OUTCOMES):
        yield (
            "Most impressions repeat an id, and get its first decision again. "
            "Give each request an impression_id of its own."
        )
    if most(("stale",), IMPRESSION_OUTCOMES):
        yield "Most impressions are stale. Add workers, raise max_age, or check the clocks."
    if campaign.policy == "ucb" and shown >= _ENOUGH_SHOWS and clicks < _LOW_RATE * shown:
        yield (
            f"At a click rate of {clicks / shown:.1%}, ucb's bonus outweighs the differences "
            "between ads, and it barely learns. Use adaptive or kl-ucb."
        )
    yield from _conversions_that_miss(campaign, tally)
    # The shows of a removed ad are no longer counted by attribute.
    if (kept_shown := int(tally.shown_and_clicks()[0][tally.kept].sum())) >= _ENOUGH_SHOWS:
        yield from _unknown_attributes(campaign, tally, kept_shown)


def _feedback_for_no_ad(outcomes: Mapping[str, int]) -> Iterator[str]:
    if count := outcomes["slot_zero"]:
        yield (
            f"The sender seems to count from 0: {counted(count, 'record')} named slot 0. If so, "
            "the other slots' feedback goes to the ad above. Count slots from 1, or send `arm`."
        )
    if count := outcomes["no_slot"]:
        yield (
            f"Not credited: {counted(count, 'click')} that named neither `slot` nor `arm`, on a "
            "page with several ads. Send one of the two."
        )
    if count := outcomes["conversion_no_slot"]:
        yield (
            f"Not credited: {counted(count, 'order')} that named neither `slot` nor `arm`, on a "
            "page where no ad or several were clicked. Send one of the two."
        )
    if count := outcomes["wrong_arm"]:
        yield (
            f"Not counted: {counted(count, 'record')} whose `arm` was not in the decision, or "
            "not in that `slot`. Send the decision's name for the ad, or map `arm` in "
            "ADBANDIT_FEEDBACK_FIELDS."
        )


def _conversions_that_miss(campaign: Campaign, tally: Tally) -> Iterator[str]:
    skipped = tally.outcomes["conversion_skipped"]
    conversions, revenue = (tally.totals[name].total() for name in ("conversions", "revenue"))
    if not campaign.conversion_ms and skipped >= _ENOUGH_RECORDS:
        yield (
            f"{skipped:,} conversions were skipped. To count those that come from now on, give the "
            "campaign a conversion_window, or the goal conversions or revenue."
        )
    if mixed := mixed_currencies(campaign, tally):
        yield (
            f"The revenue adds up different currencies ({some_of(mixed)}), so it cannot tell which "
            "ad earns more. Start a new campaign with a `currency`, and convert each value to it."
        )
    if campaign.goal == "revenue" and conversions >= _ENOUGH_RECORDS and not revenue:
        yield "No conversion has a value, so there is no revenue to learn from. Send each `value`."


def _unknown_attributes(campaign: Campaign, tally: Tally, shown: int) -> Iterator[str]:
    own = tally.pairs.where(tally.pairs["value"] == tally.pairs["other"])
    traffic = np.bincount(own["value"], own["shown"], len(tally.values.names) + 1)
    arms = len(campaign.kept_arms)
    # For an attribute with no values yet, only the campaign's fullness matters.
    least_needed = tally.values.impressions_needed("", arms)
    for name in (SEGMENT, *campaign.context):
        counted_values = list(tally.values.of(name).values())
        unknown = 1 - traffic[counted_values].sum() / shown
        if unknown <= 0.5:
            continue
        start = f"{name!r} is unknown for {unknown:.0%} of all shows"
        is_numeric = campaign.context.get(name, "category") != "category"
        if least_needed > _CROWDED_SHARE * shown and (counted_values or name != SEGMENT):
            rule = "no new value gets counters"
            if math.isfinite(least_needed):
                rule = f"a new value needs {least_needed:,} impressions to get counters"
            yield (
                f"{start}. With {arms:,} ads and {len(tally.values.names):,} values, "
                f"paused and retired ones included, the campaign is so full that {rule}. "
                "If impressions do have the attribute, remove ads or start a new campaign."
            )
        elif counted_values and not is_numeric and tally.values.impressions_needed(name, arms) > 1:
            yield (
                f"{start}: it is missing, or its values are too rare to get counters. "
                "Group rare values, and send no ids."
            )
        elif name != SEGMENT:
            kind = "a number" if is_numeric else "text or a whole number"
            earlier = " Shows from before it was declared count too." if counted_values else ""
            yield f"{start}. Check that each impression's `context` has it, as {kind}.{earlier}"


def _why_clicks_miss(campaign: Campaign, state: State) -> str:
    outcomes, window = state.recent_outcomes(), format_duration(campaign.window)
    if outcomes["late"] + outcomes["after_grace"] >= _STRAY_SHARE * outcomes["unmatched"]:
        return f"Most clicks are late: they come after the window of {window}. Lengthen the window."
    if state.forgotten_through:
        # A click for a decision that is forgotten looks just like one for no decision.
        return (
            "Most clicks are unmatched, and may be for decisions that are forgotten. "
            f"If clicks can take longer than {window}, lengthen the window. "
            "If not, compare their ids with those of the decisions."
        )
    return "Most clicks are unmatched. Send each with the impression_id of its decision."


def with_outside_warnings(
    report: Mapping[str, Any], fence: str | None, crossed: Mapping[str, str]
) -> dict[str, Any]:
    """With what a campaign's own counts cannot tell: a repair, and clicks that went to another."""
    changed = {**report, "warnings": [*report["warnings"]]}
    if fence is not None:
        warning = "Impressions get no ad until this campaign is repaired"
        changed["summary"] = f"{warning}."
        advice = f": {fence}." if fence else ", which the workers see to."
        changed["warnings"].insert(0, warning + advice)
    if report["campaign"] in crossed:
        changed["warnings"].append(crossed[report["campaign"]])
    return changed


def crossed_campaigns(states: Mapping[str, State]) -> dict[str, str]:
    """A warning for both sides, where clicks seem to be sent under another campaign's name."""
    signs = {name: _signs_of_crossing(state) for name, state in states.items()}
    strays = {name: clicks for name, (clicks, _) in signs.items() if clicks}
    silent = {name: shows for name, (_, shows) in signs.items() if shows}
    if not strays or not silent:
        return {}
    warning = (
        "{!r} has unmatched clicks while {!r} has no clicks. "
        "Check that each click names the campaign of its impression."
    )
    most_strays, most_silent = (
        max(strays, key=strays.__getitem__),
        max(silent, key=silent.__getitem__),
    )
    return {name: warning.format(name, most_silent) for name in strays} | {
        name: warning.format(most_strays, name) for name in silent
    }


def may_be_crossed(state: State) -> bool:
    """If not, the other campaigns need not be read to find out."""
    return any(_signs_of_crossing(state))


def _signs_of_crossing(state: State) -> tuple[int, int]:
    """Its unmatched clicks if they are many, and its shows if none of them has a click."""
    outcomes = state.recent_outcomes()
    clicks = sum(outcomes[outcome] for outcome in CLICK_OUTCOMES)
    unmatched = outcomes["unmatched"] - outcomes["after_grace"]
    is_stray = unmatched >= max(_ENOUGH_RECORDS, _STRAY_SHARE * clicks)
    is_silent = not clicks and outcomes["shown"] >= _ENOUGH_RECORDS
    return unmatched * is_stray, outcomes["shown"] * is_silent


def _shows_with_clicks_overdue(campaign: Campaign, tally: Tally, now: int) -> int:
    seconds, shown, clicks = (tally.timeline[name] for name in ("second", "shown", "clicks"))
    usual_delay_ms = 1000 * (delay_quantile(tally.delays, 0.9) or 0)
    patience_ms = min(campaign.window, max(usual_delay_ms, _OLD_ENOUGH_MS))
    old_enough = seconds < (now - patience_ms) / 1000
    last_click = seconds[clicks > 0].max(initial=-1)
    silent = int(shown[old_enough & (seconds > last_click)].sum())
    if last_click < 0:
        return silent if silent >= _ENOUGH_SHOWS else 0
    rate = clicks.sum() / shown[seconds <= last_click].sum()
    return silent if silent * rate >= _CLICKS_DUE else 0
