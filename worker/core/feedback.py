"""What one click, conversion or not_shown does to its decision and to the tally."""

from collections.abc import Iterable

from worker.core.model import NO_ARM, Decision, Feedback, Reaction, Show
from worker.core.orders import count_orders, skip_conversions, with_order
from worker.core.tally import Changes, delay_bin


def apply_feedback(
    decision: Decision | None, feedback: Feedback, changes: Changes
) -> Decision | None:
    """The decision with this feedback applied, or None if the feedback is not about it."""
    kind, arrived = feedback.kind, feedback.first_appended
    if kind == "skipped":
        changes.add_outcome("skipped")
        return None
    if feedback.time_replaced:
        changes.add_outcome("time_replaced")
    if decision and arrived >= decision.show.feedback_from:
        # Past the grace a decision may or may not be forgotten yet, and both must count the same.
        in_grace = arrived <= decision.show.feedback_until
        if kind == "conversion":
            return _convert(decision, feedback, in_grace, changes)
        if in_grace:
            after = (_click if kind == "click" else _withdraw)(decision, feedback, changes)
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


def may_be_early(decision: Decision | None, feedback: Feedback) -> bool:
    """Whether a decision that is yet to be made for this id could take the feedback for its own.

    `decision` is what `apply_feedback` gave. After its grace, the id may soon be decided again.
    """
    return not decision or feedback.first_appended > decision.show.feedback_until


def click_times(decision: Decision, feedback: Iterable[Feedback]) -> dict[int, int]:
    """By the place of each clicked show, when the first of its clicks that count happened."""
    unclicked, times = Decision(*decision[:3]), dict[int, int]()
    for each in feedback:
        after = apply_feedback(unclicked, each, Changes()) if each.kind == "click" else None
        if after and after.reactions and (place := _place(decision, each)) is not None:
            happened = _happened(decision.show, each)
            times[place] = min(happened, times.get(place, happened))
    return times


def _place(decision: Decision, feedback: Feedback) -> int | None:
    """Of the show that it names. None for a slot that was not filled."""
    place, first = (feedback.slot or 1) - 1, decision.show
    filled = 0 if first.slot and first.arm == NO_ARM else len(decision.shows)
    return place if place < filled else None


def _happened(show: Show, feedback: Feedback) -> int:
    """A time from before the impression comes from a wrong clock or unit, and says nothing."""
    return feedback.happened if feedback.happened >= show.feedback_from else feedback.first_appended


def _click(decision: Decision, click: Feedback, changes: Changes) -> Decision:
    if (place := _place(decision, click)) is None:
        changes.add_outcome("unmatched")
        return decision
    show, (withdrawn, earlier_bin) = decision.shows[place], decision.reaction(place)
    if _happened(show, click) > show.decided_at + show.window:
        changes.add_outcome("late")
        return decision
    changes.add_outcome("credited" if earlier_bin is None else "duplicate")
    # The earliest of a show's clicks gives its delay, in whatever order they are read.
    new_bin = delay_bin(click.first_appended - show.decided_at)
    if earlier_bin is not None and earlier_bin <= new_bin:
        return decision
    if decision.is_counted(place):
        changes.add_delay(show.arm, new_bin)
        if earlier_bin is None:
            changes.add_clicks(show)
        else:
            changes.add_delay(show.arm, earlier_bin, -1)
    return decision.with_reaction(place, Reaction(withdrawn, new_bin))


def _withdraw(decision: Decision, not_shown: Feedback, changes: Changes) -> Decision:
    for place, show in enumerate(decision.shows):
        if not_shown.slot in (0, place + 1) and decision.is_counted(place):
            changes.add_outcome("not_shown")
            changes.add_shows(show, -1)
            if (bin_ := decision.reaction(place).delay_bin) is not None:
                changes.add_clicks(show, -1)
                changes.add_delay(show.arm, bin_, -1)
            decision = decision.with_reaction(place, Reaction(True, bin_))
    return decision


def _convert(
    decision: Decision, conversion: Feedback, in_grace: bool, changes: Changes
) -> Decision:
    show, place = decision.show, _place(decision, conversion)
    age = _happened(show, conversion) - show.decided_at
    if show.conversion_window and place is not None:
        if in_grace and age <= show.window:
            return with_order(decision, conversion, place, False, changes)
        if age <= show.conversion_window and conversion.first_appended <= show.conversions_until:
            return with_order(decision, conversion, place, True, changes)
    skip_conversions(changes)
    return decision
