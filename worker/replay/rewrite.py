"""Playing the joined topics onto a campaign's state, and writing the result as its draft."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from schemas.campaign import Campaign, Offsets
from schemas.errors import UserError
from schemas.limits import CLOCK_SKEW_MS, EARLY_FEEDBACK_MS
from worker.core.model import Decision
from worker.core.rules import Early, note_early
from worker.core.tally import CLICK_OUTCOMES, Tally
from worker.kafka.admin import Admin
from worker.kafka.reader import read_range
from worker.kafka.topics import Layout
from worker.replay.join import Join, Story
from worker.replay.recount import Recount
from worker.store.connection import Connection
from worker.store.decisions import recall
from worker.store.draft import Draft
from worker.store.scripts import MOST_IDS_PER_CALL
from worker.store.states import StoredState

# Kafka's default limit on how long a transaction may stay open.
_LONGEST_TRANSACTION_MS = 900_000


class Plan(NamedTuple):
    campaign: Campaign
    state: StoredState | None
    adds_to_state: bool
    """Otherwise the count starts from nothing."""
    needed: Offsets
    accept_loss: bool = False
    incomplete: bool = False


class Rewritten(NamedTuple):
    campaign: str
    from_start: bool
    decisions: int
    feedback: int
    shown: int
    clicks: int
    incomplete: bool


class Horizon(NamedTuple):
    """How far a repair reads, and what may still come after that."""

    layout: Layout
    now: int
    ends: Offsets
    committed_impressions: list[int]
    impressions_read_to: int
    feedback_read_to: int


def read_horizon(admin: Admin, layout: Layout, now: int) -> Horizon:
    impressions = layout.impressions
    committed = admin.committed(impressions)[impressions.id]
    ends = admin.readable_ends(layout.decisions, layout.feedback, impressions)
    in_transaction = admin.ends(layout.decisions, layout.feedback, impressions) != ends
    read_to = now - CLOCK_SKEW_MS - _LONGEST_TRANSACTION_MS * in_transaction
    starts = list(map(max, committed, admin.beginnings(impressions)[impressions.id]))
    unread = read_range(
        admin.settings, impressions, starts, ends.pop(impressions.id), first_only=True
    )
    oldest_unread = min([read_to, *(record.appended - CLOCK_SKEW_MS for record in unread)])
    return Horizon(layout, now, ends, committed, oldest_unread, read_to)


def rewrite(redis: Connection, owner: str, join: Join, plan: Plan, horizon: Horizon) -> Rewritten:
    campaign, base = plan.campaign, plan.state if plan.adds_to_state else None
    counted_before = plan.state.tally.outcomes if plan.state else Counter()
    state = base or StoredState(
        Tally(campaign.arms, plan.state.tally.segments if plan.state else [])
    )
    recount = Recount(campaign, state.tally, horizon.now)
    early: Early = {}
    decisions = feedback = 0

    for remembered, story in _news(redis, join, campaign, base, horizon):
        ending = recount.add(remembered, story.decisions, story.feedback)
        decisions += len({d.decision.identity for d in story.decisions}) - len(ending.overruled)
        feedback += len(story.feedback)
        for each in ending.unmatched:
            if each.appended + EARLY_FEEDBACK_MS >= horizon.impressions_read_to:
                note_early(early, each, horizon.now)
        if not ending.last or ending.last == remembered:
            continue
        if remembered or _is_still_needed(ending.last, campaign, horizon):
            join.keep(story.digest, ending.last)
        else:
            state.forgotten_through = max(state.forgotten_through, ending.last.show.feedback_until)

    tally, draft = recount.tally(), Draft(redis, campaign.name, owner)
    state.incomplete |= plan.incomplete
    if base and not (decisions or feedback or plan.incomplete):
        draft.put_in_place("nothing")
    else:
        if not plan.accept_loss:
            _refuse_partial_counts(campaign, counted_before, tally.outcomes)
        _advance(state, horizon)
        draft.remember(join.take_kept())
        draft.remember_early(early)
        draft.set_state(state)
        draft.put_in_place("changed" if base else "everything")
    totals = tally.totals["shown"].total(), tally.totals["clicks"].total()
    return Rewritten(campaign.name, not base, decisions, feedback, *totals, state.incomplete)


def _news(
    redis: Connection, join: Join, campaign: Campaign, base: StoredState | None, horizon: Horizon
) -> Iterator[tuple[Decision | None, Story]]:
    """Each story without what `base` has counted, and the decision that it remembers for it."""
    stories = join.stories(campaign.name)
    if not base:
        yield from ((None, story) for story in stories)
        return
    applied, forgotten_through = base.applied[horizon.layout.feedback.id], base.forgotten_through
    while some := list(islice(stories, MOST_IDS_PER_CALL)):
        remembered = recall(redis, campaign.name, [story.digest for story in some])
        for story, known in zip(some, remembered, strict=True):
            decisions = [
                each
                for each in story.decisions
                if each.decision.show.feedback_until > forgotten_through
                and not (known and known.identity == each.decision.identity)
            ]
            feedback = [f for f in story.feedback if f.offset > applied.get(f.partition, -1)]
            yield known, Story(story.digest, decisions, feedback)


def _is_still_needed(decision: Decision, campaign: Campaign, horizon: Horizon) -> bool:
    return (
        decision.show.feedback_until >= horizon.feedback_read_to
        or decision.show.decided_at + campaign.max_age >= horizon.impressions_read_to
    )


def _refuse_partial_counts(campaign: Campaign, before: Counter[str], after: Counter[str]) -> None:
    """Read with other settings than the workers', some kind of feedback comes out short."""
    kinds = {"click": CLICK_OUTCOMES, "skipped": ["skipped"], "not_shown": ["not_shown"]}
    for kind, names in kinds.items():
        had, found = (sum(outcomes[name] for name in names) for outcomes in (before, after))
        if found < had:
            raise UserError(
                f"the topics give {found} {kind} records for {campaign.name!r}, but Redis has "
                f"counted {had}. Run this with the workers' field and type settings, "
                "or with --accept-loss"
            )


def _advance(state: StoredState, horizon: Horizon) -> None:
    """Note that the state now includes all that lies before the horizon."""
    state.checkpoint, state.tally.read_to = horizon.ends, horizon.now
    impressions, feedback = horizon.layout.impressions.id, horizon.layout.feedback.id
    # Impressions past the committed offsets will be read again. Any of them whose decision was
    # lost before it was published must then count as new.
    done = {impressions: horizon.committed_impressions, feedback: horizon.ends[feedback]}
    state.applied = {
        topic_id: {
            p: max(end - 1, state.applied[topic_id].get(p, -1)) for p, end in enumerate(ends)
        }
        for topic_id, ends in done.items()
    }
