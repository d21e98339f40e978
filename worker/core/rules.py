"""The counting rules, for the worker, the replay and `Bandit` alike.

What they count depends on what the topics hold, and never on the order in which it is read. That
is why a recount matches the live counts exactly. docs/guarantees.md gives them in words.
"""

import math
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from schemas.campaign import SEGMENT, Campaign
from schemas.limits import EARLY_FEEDBACK_MS
from worker.core.changes import Changes
from worker.core.context import Value, Values, Viewer
from worker.core.feedback import apply_feedback, may_be_early
from worker.core.model import (
    NO_ARM,
    Decision,
    Feedback,
    Impressions,
    Pick,
    Proposals,
    Show,
    new_decision,
    new_show,
)

# A stored decision has four bytes for how long before or after it feedback starts to count.
# That is 23 days.
_LONGEST_LEAD_MS = 2_000_000_000

Early = dict[bytes, dict[int, int]]
"""Per id, when feedback of each kind last arrived and found no decision within its grace."""
ANY_FEEDBACK, NOT_SHOWN = 0, 1
"""The kinds. NOT_SHOWN plus a slot is for that slot alone, and comes with ANY_FEEDBACK."""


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
        """One per impression. None if it is being read again, and its decision is forgotten.

        For feedback, one per record that is new: the decision as that record found it.
        """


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
    _, digests, _, _, _, _, _, partitions, offsets, appended, first_appended, _ = impressions
    update = Update(values)
    contexts = place_values(campaign, update, viewers, waiting)
    fresh, answer, last_offsets = update.decisions, update.answers.append, update.applied
    # A decision's shows follow from these facts alone. Many impressions share them, so the shows
    # are made only once, and kept with the number of their decisions.
    all_facts = zip(*proposals, contexts, appended, first_appended, times)  # noqa: B905
    alike: dict[object, list[Any]] = {}

    for digest, partition, offset, facts in zip(digests, partitions, offsets, all_facts):  # noqa: B905
        decision = known.get(digest) or fresh.get(digest)
        if partition in last_offsets or offset > applied.get(partition, -1):
            last_offsets[partition] = offset
            if decision:
                update.changes.add_outcome("repeated")
            else:
                key = digest if digest in early else facts
                if made := alike.get(key):
                    made[1] += 1
                else:
                    made = alike[key] = [_shows(campaign, update, early.get(digest), *facts), 1]
                decision = fresh[digest] = new_decision((made[0], partition, offset, (), ()))
        answer(decision)

    for shows, decisions in alike.values():
        count_shows(update.changes, shows, decisions)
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
            _place(update, attribute, met, waiting, len(campaign.kept_arms))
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


def _shows(
    campaign: Campaign,
    update: Update,
    early: Mapping[int, int] | None,
    arm: int,
    probability: float,
    holdout: int,
    rival: int,
    weight: int,
    cohort: int,
    later_slots: tuple[Pick, ...],
    context: tuple[int, ...],
    appended: int,
    first_appended: int,
    now: int,
) -> tuple[Show, ...]:
    lead = now - appended + EARLY_FEEDBACK_MS if appended < now else EARLY_FEEDBACK_MS
    feedback_from = now - (lead if lead < _LONGEST_LEAD_MS else _LONGEST_LEAD_MS)
    in_time: Container[int] = ()
    if early:
        # Feedback that was read before this decision stays outside it, so that a recount need not
        # know what was read when. Only a not_shown takes effect, and the decision says so.
        in_time = [kind for kind, arrived in early.items() if arrived >= feedback_from]
        feedback_from = min(max(feedback_from, max(early.values()) + 1), now + _LONGEST_LEAD_MS)
    fresh_until = first_appended + campaign.max_age
    # A dead letter that comes back over a minute later may have missed its not_shown.
    stale = now > fresh_until or appended - first_appended > EARLY_FEEDBACK_MS
    if not stale and fresh_until < update.holds_until:
        update.holds_until = fresh_until
    lineup = campaign.lineup if rival == NO_ARM and arm != NO_ARM else 0
    gave_up = NOT_SHOWN in in_time or NOT_SHOWN + 1 in in_time
    choice = arm, probability, holdout, rival, weight, context, campaign.policy, stale, gave_up
    slot = 1 if later_slots else 0
    timing = now, campaign.window, feedback_from
    rest = *timing, lineup, slot, cohort, campaign.conversion_ms, bool(later_slots)
    if not later_slots:
        return (new_show(choice + rest),)
    shows = [new_show(choice + rest)]
    for slot, pick in enumerate(later_slots, start=2):
        if pick[0] != NO_ARM:
            gave_up = NOT_SHOWN in in_time or NOT_SHOWN + slot in in_time
            shows.append(shows[0].beside(slot, *pick, gave_up))
    return tuple(shows)


def count_shows(changes: Changes, shows: Sequence[Show], times: int = 1) -> None:
    """Those of one decision, or of so many alike."""
    if shows[0].stale:
        changes.add_outcome("stale", times)
    elif shows[0].arm == NO_ARM:
        changes.add_outcome("no_arm", times)
    else:
        for show in shows:
            if show.not_shown:
                changes.add_outcome("not_shown", times)
            else:
                changes.add_shows(show, times)


def take_feedback(
    memory: Memory, records: Sequence[Feedback], now: int, arms: Sequence[str] = ()
) -> Update:
    """Apply each record that is not being read again to the decision that it names."""
    update = Update(memory.values)
    for feedback in records:
        if feedback.offset <= memory.applied.get(feedback.partition, -1):
            continue
        update.applied[feedback.partition] = feedback.offset
        update.feedback_read_to = max(update.feedback_read_to, min(feedback.appended, now))
        before = update.decisions.get(feedback.digest) or memory.decisions.get(feedback.digest)
        update.answers.append(before)
        after = apply_feedback(before, feedback, update.changes, arms)
        if may_be_early(after, feedback):
            note_early(update.early, feedback, now)
        if after and after is not before:
            update.decisions[feedback.digest] = after
    return update


def note_early(early: Early, feedback: Feedback, now: int) -> None:
    """Keep when feedback arrived, since its impression may still be on its way."""
    if feedback.kind != "skipped":
        # Without the cap, a record stamped far in the future would be kept until then.
        arrived = min(feedback.appended, now + EARLY_FEEDBACK_MS)
        kinds = [ANY_FEEDBACK]
        # Whoever can name the ad has had an earlier decision, and does not mean the next one.
        if feedback.kind == "not_shown" and not feedback.arm:
            kinds = [ANY_FEEDBACK, NOT_SHOWN + feedback.slot] if feedback.slot else [NOT_SHOWN]
        latest = early.setdefault(feedback.digest, {})
        for kind in kinds:
            latest[kind] = max(arrived, latest.get(kind, arrived))
