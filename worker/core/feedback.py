"""What one click, conversion or not_shown does to its decision and to the tally."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from schemas.campaign import Campaign
from schemas.reading.parser import SLOT_ZERO
from worker.core.changes import Changes
from worker.core.delays import delay_bin
from worker.core.model import NO_ARM, UNNAMED, Decision, Feedback, Reaction, Show
from worker.core.orders import count_orders, skip_conversions, with_order
from worker.core.outcomes import (
    ORDERS_BY_CURRENCY,
    SKIPPED_BY_CAUSE,
)


def apply_feedback(
    decision: Decision | None, feedback: Feedback, changes: Changes, arms: Sequence[str] = ()
) -> Decision | None:
    """The decision with this feedback applied, or None if the feedback is not about it.

    `arms` are the campaign's, for feedback that names its ad.
    """
    kind, arrived = feedback.kind, feedback.first_appended
    if kind == "skipped":
        changes.add_outcome("skipped")
        changes.counts[SKIPPED_BY_CAUSE, feedback.cause] += 1
        if feedback.cause == SLOT_ZERO:
            changes.add_outcome(SLOT_ZERO)
        return None
    if feedback.time_replaced:
        changes.add_outcome("time_replaced")
    if decision and arrived >= decision.show.feedback_from:
        # Past the grace a decision may or may not be forgotten yet, and both must count the same.
        in_grace = arrived <= decision.show.feedback_until
        index = _index_of_show(decision, feedback, arms)
        if index is None and feedback.arm:
            changes.add_outcome("wrong_arm")
        if kind == "conversion":
            return _convert(decision, feedback, index, in_grace, changes)
        if in_grace:
            after = (_click if kind == "click" else _withdraw)(decision, feedback, index, changes)
            if decision.orders and after is not decision:
                # A click lets later orders count, and a not_shown takes them back.
                count_orders(changes, decision, -1)
                count_orders(changes, after)
            return after
        if kind == "click":
            changes.add_outcome("after_grace")
    if kind == "click":
        changes.add_outcome("unmatched")
    elif kind == "conversion":
        skip_conversions(changes)
    return None


def outcome_of(decision: Decision | None, feedback: Feedback, campaign: Campaign) -> str:
    """What becomes of this one record, in a word for its sender."""
    apply_feedback(decision, feedback, changes := Changes(), campaign.arms)
    outcomes = {label for (name, label), n in changes.counts.items() if name == "outcome" and n > 0}
    # Feedback for a show that was taken back, or that had no ad, changes no count.
    if any(changes.cells.values()):
        return "not_shown" if feedback.kind == "not_shown" else "credited"
    if outcomes & {"duplicate", "conversion_duplicate"}:
        return "duplicate"
    if outcomes & {"late", "after_grace"}:
        return "late"
    is_unwanted = feedback.kind == "conversion" and not campaign.conversion_ms
    return "skipped" if feedback.kind == "skipped" or is_unwanted else "unmatched"


def may_be_early(decision: Decision | None, feedback: Feedback) -> bool:
    """Whether a decision that is yet to be made for this id could take the feedback for its own.

    `decision` is what `apply_feedback` gave. After its grace, the id may soon be decided again.
    """
    return not decision or feedback.first_appended > decision.show.feedback_until


def click_times(
    decision: Decision, feedback: Iterable[Feedback], arms: Sequence[str]
) -> dict[int, int]:
    """By the index of each clicked show, when the first of its clicks that count happened."""
    unclicked, times = replace(decision, reactions=(), orders=()), dict[int, int]()
    for each in feedback:
        after = apply_feedback(unclicked, each, Changes(), arms) if each.kind == "click" else None
        for index in after.clicked if after else ():
            happened = _happened(decision.show, each)
            times[index] = min(happened, times.get(index, happened))
    return times


def _index_of_show(decision: Decision, feedback: Feedback, arms: Sequence[str]) -> int | None:
    """Of the show that it means, or UNNAMED. None for a slot or an ad that the decision lacks."""
    shows, first = decision.shows, decision.show
    if feedback.arm:
        names = [arms[show.arm] for show in shows if show.arm != NO_ARM]
        index = names.index(feedback.arm) if feedback.arm in names else None
        # A slot beside it must agree, whether the sender counts from 1 or from 0.
        return index if not feedback.slot or index in (feedback.slot - 1, feedback.slot) else None
    if not feedback.slot and first.needs_slot and len(shows) > 1:
        return UNNAMED
    slot, filled = feedback.slot or 1, 0 if first.slot and first.arm == NO_ARM else len(shows)
    return slot - 1 if slot <= filled else None


def _happened(show: Show, feedback: Feedback) -> int:
    """A time from before the impression comes from a wrong clock or unit, and says nothing."""
    return feedback.happened if feedback.happened >= show.feedback_from else feedback.first_appended


def _click(decision: Decision, click: Feedback, index: int | None, changes: Changes) -> Decision:
    if index == UNNAMED:
        changes.add_outcome("no_slot")
    if index is None or index == UNNAMED:
        changes.add_outcome("unmatched")
        return decision
    show, (withdrawn, earlier_bin) = decision.shows[index], decision.reaction(index)
    if _happened(show, click) > show.decided_at + show.window:
        changes.add_outcome("late")
        return decision
    changes.add_outcome("credited" if earlier_bin is None else "duplicate")
    # The earliest of a show's clicks gives its delay, in whatever order they are read.
    new_bin = delay_bin(click.first_appended - show.decided_at)
    if earlier_bin is not None and earlier_bin <= new_bin:
        return decision
    if decision.is_counted(index):
        changes.add_delay(show.arm, new_bin)
        if earlier_bin is None:
            changes.add_clicks(show)
        else:
            changes.add_delay(show.arm, earlier_bin, -1)
    return decision.with_reaction(index, Reaction(withdrawn, new_bin))


def _withdraw(
    decision: Decision, not_shown: Feedback, named: int | None, changes: Changes
) -> Decision:
    is_for_all = not (not_shown.slot or not_shown.arm)
    for index, show in enumerate(decision.shows):
        if (is_for_all or index == named) and decision.is_counted(index):
            changes.add_outcome("not_shown")
            changes.add_shows(show, -1)
            if (bin_ := decision.reaction(index).delay_bin) is not None:
                changes.add_clicks(show, -1)
                changes.add_delay(show.arm, bin_, -1)
            decision = decision.with_reaction(index, Reaction(True, bin_))
    return decision


def _convert(
    decision: Decision, conversion: Feedback, index: int | None, in_grace: bool, changes: Changes
) -> Decision:
    show = decision.show
    age = _happened(show, conversion) - show.decided_at
    needs_click = not (in_grace and age <= show.window)
    is_late = age > show.conversion_window or conversion.first_appended > show.conversions_until
    if not show.conversion_window or index is None or (needs_click and is_late):
        skip_conversions(changes)
        return decision
    if conversion.currency and conversion.value:
        changes.counts[ORDERS_BY_CURRENCY, conversion.currency] += 1
    return with_order(decision, conversion, index, needs_click, changes)
