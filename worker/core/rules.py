"""The counting rules, for the worker, the replay and `Bandit` alike.

What they count depends on what the topics hold, and never on the order in which it is read. That
is why a recount matches the live counts exactly. docs/guarantees.md gives them in words.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from schemas.campaign import SEGMENT, Campaign
from schemas.limits import EARLY_FEEDBACK_MS
from schemas.parsing import Kind
from worker.core.context import Value, Values, Viewer
from worker.core.model import (
    NO_ARM,
    Decision,
    Feedback,
    Impressions,
    Proposals,
    Show,
    new_decision,
    new_show,
)
from worker.core.tally import Changes, delay_bin

# A stored decision has four bytes for how long before it feedback counts. That is 23 days.
_LONGEST_LEAD_MS = 2_000_000_000

Early = dict[bytes, dict[Kind, int]]
"""Per id, when feedback of each kind last arrived and found no decision."""


class Memory(NamedTuple):
    """What the rules read. It need hold only the ids and partitions of the records in hand."""

    decisions: Mapping[bytes, Decision]
    early: Early
    values: Values
    applied: Mapping[int, int]
    """Per partition, the last offset that was counted. A record up to there is being read again.

    A partition whose records in hand are all new may be left out.
    """


class Update:
    """What the rules write. It must be applied whole, and only to the memory that it came from."""

    def __init__(self, values: Values) -> None:
        self.values = values
        self.unplaced: dict[Value, int] = {}
        """How many of its impressions had each value that has no place yet."""
        self.applied: dict[int, int] = {}
        self.decisions: dict[bytes, Decision] = {}
        self.early: Early = {}
        self.changes = Changes()
        self.feedback_read_to = 0
        self.holds_until = math.inf
        """After this time, an impression that it counts would be stale."""
        self.answers: list[Decision | None] = []
        """One per impression. None if it is being read again, and its decision is forgotten."""


def decide(
    campaign: Campaign,
    memory: Memory,
    impressions: Impressions,
    viewers: Sequence[Viewer],
    waiting: Mapping[Value, int],
    proposals: Proposals,
    times: Iterable[int],
) -> Update:
    """Make a decision of each new impression's proposal, and count it.

    `waiting` has the earlier impressions of values that have no place.
    """
    known, early, values, applied = memory
    _, digests, _, _, _, partitions, offsets, appended, first_appended, _ = impressions
    update = Update(values)
    contexts = place_values(campaign, update, viewers, waiting)
    fresh, answer, last_offsets = update.decisions, update.answers.append, update.applied
    # A show follows from these facts alone. Many impressions share them, so it is made only once,
    # and kept with the number of its decisions.
    all_facts = zip(*proposals, contexts, appended, first_appended, times)  # noqa: B905
    shows: dict[object, list[Any]] = {}

    for digest, partition, offset, facts in zip(digests, partitions, offsets, all_facts):  # noqa: B905
        decision = known.get(digest) or fresh.get(digest)
        if partition in last_offsets or offset > applied.get(partition, -1):
            last_offsets[partition] = offset
            if decision:
                update.changes.add_outcome("repeated")
            else:
                key = digest if digest in early else facts
                if made := shows.get(key):
                    made[1] += 1
                else:
                    made = shows[key] = [_show(campaign, update, early.get(digest), *facts), 1]
                decision = fresh[digest] = new_decision((made[0], partition, offset, False, None))
        answer(decision)

    for show, decisions in shows.values():
        count_show(update.changes, show, decisions)
    return update


def place_values(
    campaign: Campaign, update: Update, viewers: Sequence[Viewer], waiting: Mapping[Value, int]
) -> Iterable[tuple[int, ...]]:
    """Each viewer's values by number. A value gets its place here, once it can pay for it."""
    if viewers.count((None,)) == len(viewers):
        return repeat(())
    columns = []
    for attribute, labels in zip((SEGMENT, *campaign.context), zip(*viewers), strict=True):  # noqa: B905
        numbers = list(map(update.values.of(attribute).get, labels))
        if None in numbers and numbers.count(None) > labels.count(None):
            met = Counter(
                label for label, n in zip(labels, numbers, strict=True) if label and not n
            )
            _place(update, attribute, met, waiting, len(campaign.arms))
            numbers = list(map(update.values.of(attribute).get, labels))
        columns.append(numbers)
    if len(columns) == 1:
        return [(number,) if number else () for number in columns[0]]
    return [tuple(sorted(filter(None, numbers))) for numbers in zip(*columns, strict=True)]


def _place(
    update: Update, attribute: str, met: Counter[str], waiting: Mapping[Value, int], arms: int
) -> None:
    """The commonest labels go first, since each place makes the next one dearer."""
    price = update.values.price(attribute, arms)
    for label, count in met.most_common():
        value = attribute, label
        if count + waiting.get(value, 0) >= price:
            update.values = update.values.plus(value)
            price = update.values.price(attribute, arms)
        else:
            update.unplaced[value] = count


def _show(
    campaign: Campaign,
    update: Update,
    early: Mapping[Kind, int] | None,
    arm: int,
    probability: float,
    holdout: bool,
    rival: int,
    weight: int,
    context: tuple[int, ...],
    appended: int,
    first_appended: int,
    now: int,
) -> Show:
    lead = now - appended + EARLY_FEEDBACK_MS if appended < now else EARLY_FEEDBACK_MS
    feedback_from, gave_up = now - (lead if lead < _LONGEST_LEAD_MS else _LONGEST_LEAD_MS), False
    if early:
        # Feedback that was read before this decision stays outside it, so that a recount need not
        # know what was read when. Only a not_shown takes effect, and the decision says so.
        gave_up = "not_shown" in early and early["not_shown"] >= feedback_from
        feedback_from = max(feedback_from, max(early.values()) + 1)
    fresh_until = first_appended + campaign.max_age
    # A dead letter that comes back over a minute later may have missed its not_shown.
    stale = now > fresh_until or appended - first_appended > EARLY_FEEDBACK_MS
    if not stale and fresh_until < update.holds_until:
        update.holds_until = fresh_until
    lineup = campaign.lineup if rival == NO_ARM and arm != NO_ARM else 0
    choice = arm, probability, holdout, rival, weight, context, campaign.policy
    rest = stale, gave_up, now, campaign.window, feedback_from, lineup
    return new_show(choice + rest)


def count_show(changes: Changes, show: Show, times: int = 1) -> None:
    if show.stale:
        changes.add_outcome("stale", times)
    elif show.arm == NO_ARM:
        changes.add_outcome("no_arm", times)
    elif show.not_shown:
        changes.add_outcome("not_shown", times)
    else:
        changes.add_shows(show, times)


def take_feedback(memory: Memory, records: Sequence[Feedback], now: int) -> Update:
    """Apply each record that is not being read again to the decision that it names."""
    update = Update(memory.values)
    for feedback in records:
        if feedback.offset <= memory.applied.get(feedback.partition, -1):
            continue
        update.applied[feedback.partition] = feedback.offset
        update.feedback_read_to = max(update.feedback_read_to, min(feedback.appended, now))
        before = update.decisions.get(feedback.digest) or memory.decisions.get(feedback.digest)
        after = apply_feedback(before, feedback, update.changes)
        if not after:
            note_early(update.early, feedback, now)
        elif after is not before:
            update.decisions[feedback.digest] = after
    return update


def note_early(early: Early, feedback: Feedback, now: int) -> None:
    """Keep feedback that matched nothing, since its impression may still be on its way."""
    if feedback.kind != "skipped":
        # Without the cap, a record stamped far in the future would be kept until then.
        arrived = min(feedback.appended, now + EARLY_FEEDBACK_MS)
        kinds = early.setdefault(feedback.digest, {})
        kinds[feedback.kind] = max(arrived, kinds.get(feedback.kind, arrived))


def apply_feedback(
    decision: Decision | None, feedback: Feedback, changes: Changes
) -> Decision | None:
    """The decision with this feedback applied, or None if the feedback is not about it."""
    if feedback.kind == "skipped":
        changes.add_outcome("skipped")
        return None
    if feedback.time_replaced:
        changes.add_outcome("time_replaced")
    # Past the grace a decision may or may not be forgotten yet, and both must count the same.
    arrived = feedback.first_appended
    after_grace = decision is not None and arrived > decision.show.feedback_until
    if decision and not after_grace and arrived >= decision.show.feedback_from:
        if feedback.kind == "click":
            return _click(decision, feedback, changes)
        return _withdraw(decision, changes)
    if feedback.kind == "click":
        changes.add_outcome("unmatched")
        if after_grace:
            changes.add_outcome("after_grace")
    return None


def _click(decision: Decision, click: Feedback, changes: Changes) -> Decision:
    show, earlier_bin = decision.show, decision.delay_bin
    # A time from before the impression comes from a wrong clock or unit, and says nothing.
    happened = click.happened if click.happened >= show.feedback_from else click.first_appended
    if happened > show.decided_at + show.window:
        changes.add_outcome("late")
        return decision
    changes.add_outcome("credited" if earlier_bin is None else "duplicate")
    # The earliest of a decision's clicks gives its delay, in whatever order they are read.
    new_bin = delay_bin(click.first_appended - show.decided_at)
    if earlier_bin is not None and earlier_bin <= new_bin:
        return decision
    if decision.is_counted:
        changes.add_delay(show.arm, new_bin)
        if earlier_bin is None:
            changes.add_clicks(show)
        else:
            changes.add_delay(show.arm, earlier_bin, -1)
    return new_decision((*decision[:-1], new_bin))


def _withdraw(decision: Decision, changes: Changes) -> Decision:
    if not decision.is_counted:
        return decision
    changes.add_outcome("not_shown")
    changes.add_shows(decision.show, -1)
    if decision.delay_bin is not None:
        changes.add_clicks(decision.show, -1)
        changes.add_delay(decision.show.arm, decision.delay_bin, -1)
    return decision._replace(withdrawn=True)
