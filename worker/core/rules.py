"""The counting rules, for the worker, the replay and `Bandit` alike.

What they count depends on what the topics hold, and never on the order in which it is read. That
is why a recount matches the live counts exactly. docs/guarantees.md gives them in words.
"""

import math
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec import Struct, field

from schemas.campaign import Campaign
from schemas.limits import EARLY_FEEDBACK_MS
from worker.core.changes import Changes
from worker.core.context import Value, Values
from worker.core.feedback import apply_feedback, may_be_early
from worker.core.model import NO_ARM, Decision, Feedback, Impression, Pick, Proposal, Show

_NO_PICK = Pick(NO_ARM, 0.0)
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


class Update(Struct):
    """What the rules write. It must be applied whole, and only to the memory that it came from."""

    values: Values
    uncounted: dict[Value, int] = {}
    """How many of its impressions had each value that has no counters yet."""
    applied: dict[int, int] = {}
    decisions: dict[bytes, Decision] = {}
    early: Early = {}
    changes: Changes = field(default_factory=Changes)
    feedback_read_to: int = 0
    holds_until: float = math.inf
    """After this time, an impression that it counts would be stale."""
    answers: list[Decision | None] = []
    """One per impression. None if it is being read again, and its decision is forgotten.

    For feedback, one per record that is new: the decision as that record found it.
    """


def decide(
    campaign: Campaign,
    memory: Memory,
    impressions: Sequence[Impression],
    proposals: Sequence[Proposal],
    waiting: Mapping[Value, int],
    times: Iterable[int],
) -> Update:
    """Make a decision of each new impression's proposal, and count it.

    `waiting` has the earlier impressions of values that have no counters.
    """
    known, early, values, applied = memory
    update = Update(values)
    if not values.has_all([proposal.viewer for proposal in proposals]):
        _admit_values(campaign, update, proposals, waiting)
    fresh, last_offsets = update.decisions, update.applied
    # Impressions that came together often get equal shows. They share them, so that the shows are
    # made, counted and written out only once.
    alike: dict[object, _Alike] = {}
    for impression, proposal, now in zip(impressions, proposals, times):  # noqa: B905
        digest, partition, offset = impression.digest, impression.partition, impression.offset
        decision = known.get(digest) or fresh.get(digest)
        if partition in last_offsets or offset > applied.get(partition, -1):
            last_offsets[partition] = offset
            if decision:
                update.changes.add_outcome("repeated")
            else:
                heard = early.get(digest)
                facts = (
                    proposal.picks,
                    proposal.viewer,
                    proposal.holdout,
                    proposal.cohort,
                    impression.slots,
                    impression.appended,
                    impression.first_appended,
                    now,
                )
                if heard or not (made := alike.get(facts)):
                    shows = _shows(campaign, update, impression, proposal, heard, now)
                    made = alike[digest if heard else facts] = _Alike(shows)
                made.decisions += 1
                decision = fresh[digest] = Decision(made.shows, partition, offset)
        update.answers.append(decision)
    for made in alike.values():
        count_shows(update.changes, made.shows, made.decisions)
    return update


class _Alike(Struct, gc=False):
    shows: tuple[Show, ...]
    decisions: int = 0


def _admit_values(
    campaign: Campaign, update: Update, proposals: Sequence[Proposal], waiting: Mapping[Value, int]
) -> None:
    """A value gets counters of its own once it has been seen often enough.

    The commonest go first, since each one that gets in raises the bar for the next.
    """
    met = Counter(chain.from_iterable([proposal.viewer for proposal in proposals]))
    for value, count in met.most_common():
        if value in update.values.numbers:
            continue
        needed = update.values.impressions_needed(value[0], len(campaign.kept_arms))
        if count + waiting.get(value, 0) >= needed:
            update.values = update.values.plus(value)
        else:
            update.uncounted[value] = count


def _shows(
    campaign: Campaign,
    update: Update,
    impression: Impression,
    proposal: Proposal,
    early: Mapping[int, int] | None,
    now: int,
) -> tuple[Show, ...]:
    appended, first_appended = impression.appended, impression.first_appended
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
    picks, needs_slot = proposal.picks, impression.slots > 1
    pick = picks[0] if picks else _NO_PICK
    not_shown = NOT_SHOWN in in_time or NOT_SHOWN + 1 in in_time
    lineup = campaign.lineup if picks and pick.rival == NO_ARM else 0
    slot = 1 if needs_slot else 0
    first = Show(
        pick.arm,
        pick.probability,
        proposal.holdout,
        pick.rival,
        pick.weight,
        update.values.numbered(proposal.viewer) if proposal.viewer else (),
        campaign.policy,
        stale,
        not_shown,
        now,
        campaign.window,
        feedback_from,
        lineup,
        slot,
        proposal.cohort,
        campaign.conversion_ms,
        needs_slot,
    )
    if not needs_slot:
        return (first,)
    return first, *[
        first.beside(slot, later, NOT_SHOWN in in_time or NOT_SHOWN + slot in in_time)
        for slot, later in enumerate(picks[1:], start=2)
    ]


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
