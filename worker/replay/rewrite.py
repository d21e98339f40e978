"""Playing the joined topics onto a campaign's state, and writing the result as its draft."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from schemas.campaign import Campaign, Offsets
from schemas.errors import UserError
from schemas.limits import EARLY_FEEDBACK_MS
from worker.core.context import Values
from worker.core.model import Decision
from worker.core.outcomes import CLICK_OUTCOMES, CONVERSION_OUTCOMES
from worker.core.rules import Early, note_early
from worker.core.tally import Tally
from worker.replay.draft_tally import DraftTally
from worker.replay.forgotten import as_counted, looking_up
from worker.replay.frontier import Frontier
from worker.replay.join import Join, Story
from worker.replay.recount import Ending, Recount
from worker.replay.totals import Totals
from worker.store.connection import Connection
from worker.store.decisions import recall
from worker.store.draft import ClaimLostError, Draft
from worker.store.scripts import MOST_IDS_PER_CALL
from worker.store.states import StoredState, read_without_tables

_FEEDBACK_OUTCOMES = {
    "click": CLICK_OUTCOMES,
    "skipped and conversion": ["skipped", *CONVERSION_OUTCOMES],
    "not_shown": ["not_shown"],
}


class Task(NamedTuple):
    campaign: Campaign
    state: StoredState | None
    adds_to_state: bool
    """Otherwise the count starts from nothing."""
    needed: Offsets
    incomplete: bool = False


class Rewritten(NamedTuple):
    campaign: str
    from_start: bool
    decisions: int
    feedback: int
    totals: Totals
    incomplete: bool


class Rewrite:
    """One campaign's draft, which follows the join as that reads on."""

    def __init__(self, redis: Connection, draft: Draft, task: Task) -> None:
        self.campaign = task.campaign
        self._redis = redis
        self._draft = draft
        self._task = task
        self._counted_before = task.state.tally.outcomes if task.state else Counter[str]()
        self._early: Early = {}
        self._mark = self._decisions = self._feedback = 0
        self._start_from(task.state if task.adds_to_state else None)

    def _start_from(self, base: StoredState | None) -> None:
        values = self._task.state.tally.values if self._task.state else Values()
        self._base, state = base, base or StoredState(Tally(self.campaign.arms, values))
        self._tally = DraftTally(self._draft, state.tally, adds_to_tables=bool(base))
        self._state = replace(state, tally=self._tally)
        # The topics cannot tell a repeated id from a decision that was published twice.
        if repeated := self._counted_before["repeated"]:
            self._tally.counts["outcome", "repeated"] = repeated
        self._forgotten_before = state.forgotten_through
        self._looked_up: dict[bytes, Decision | None] = {}

    def advance(self, join: Join, stored: Campaign | None, frontier: Frontier) -> None:
        """Take in what the join has read since the last call. `stored` is the definition now."""
        if not stored or stored.generation != self.campaign.generation:
            raise ClaimLostError(self.campaign.name)
        self.campaign, self._state.tally.arms = stored, stored.arms
        if not join.has_news(stored.name, self._mark):
            return
        recount = Recount(stored, self._state.tally, frontier.now)
        for remembered, earlier, story in self._news(join, frontier):
            # A record may change what earlier ones meant, so its whole story is counted anew.
            if earlier.decisions or earlier.feedback:
                ending = recount.add(
                    remembered, earlier.decisions, earlier.feedback, take_back=True
                )
                self._count_records(earlier, ending, -1)
            ending = recount.add(remembered, story.decisions, story.feedback)
            self._count_records(story, ending, 1)
            self._keep(join, story.digest, remembered, ending, frontier)
        recount.tally()
        # Many campaigns are repaired together, so none keeps its rows until the end.
        if self._tally.has_unstored_rows:
            self._tally.store()
        self._draft.remember(join.take_kept())
        self._mark = join.mark

    def _news(
        self, join: Join, frontier: Frontier
    ) -> Iterator[tuple[Decision | None, Story, Story]]:
        """Stories without what the base has counted, each with the decision that it remembers."""
        changed = join.changed_stories(self.campaign.name, self._mark)
        if not self._base:
            yield from ((None, *both) for both in changed)
            return
        applied = self._base.applied[frontier.layout.feedback.id]

        def uncounted(story: Story, known: Decision | None) -> Story:
            decisions = [
                each
                for each in story.decisions
                if each.decision.show.feedback_until > self._forgotten_before
                and not (known and known.identity == each.decision.identity)
            ]
            feedback = [f for f in story.feedback if f.offset > applied.get(f.partition, -1)]
            return Story(story.digest, decisions, feedback)

        orphans = []
        while some := list(islice(changed, MOST_IDS_PER_CALL)):
            remembered = recall(self._redis, self.campaign.name, [s.digest for _, s in some])
            for (earlier, story), known in zip(some, remembered, strict=True):
                earlier, story = uncounted(earlier, known), uncounted(story, known)
                if known or not any(f.was_retried for f in story.feedback):
                    yield known, earlier, story
                else:
                    orphans.append((earlier, story))
        self._look_up(join, [story for _, story in orphans if story.digest not in self._looked_up])
        yield from ((self._looked_up[story.digest], earlier, story) for earlier, story in orphans)

    def _look_up(self, join: Join, stories: list[Story]) -> None:
        """Redis may have lost the decisions that a retry of dead letters had brought back."""
        if not stories:
            return
        campaign, base = (
            self.campaign,
            replace(self._state, forgotten_through=self._forgotten_before),
        )
        wanted = {s.digest: min(f.first_appended for f in s.feedback) for s in stories}
        self._looked_up |= dict.fromkeys(wanted)
        with looking_up(join.admin, join.layout, [campaign], {campaign.name: wanted}) as older:
            found = as_counted(self._redis, older, campaign, base)
            self._looked_up |= {digest: each for digest, each in found if base.has_forgotten(each)}

    def _count_records(self, story: Story, ending: Ending, times: int) -> None:
        different = {each.decision.identity for each in story.decisions}
        self._decisions += times * (len(different) - len(ending.overruled))
        self._feedback += times * len(story.feedback)

    def _keep(
        self,
        join: Join,
        digest: bytes,
        remembered: Decision | None,
        ending: Ending,
        frontier: Frontier,
    ) -> None:
        """Whatever a record after the frontier may still refer to."""
        self._early.pop(digest, None)
        for each in ending.early:
            if each.appended + EARLY_FEEDBACK_MS >= frontier.impressions_read_to:
                note_early(self._early, each, frontier.now)
        if not ending.last or ending.last == remembered:
            return
        show, state = ending.last.show, self._state
        # After the first pass the draft may hold an older form of this decision, to be replaced.
        if (
            remembered
            or self._mark
            or ending.last.needed_until >= frontier.feedback_read_to
            or show.decided_at + self.campaign.max_age >= frontier.impressions_read_to
        ):
            join.keep(digest, ending.last)
        else:
            state.forgotten_through = max(state.forgotten_through, show.feedback_until)

    def refuse_partial_counts(self) -> None:
        """Read with other settings than the workers', some kind of feedback comes out short."""
        both = self._counted_before, self._state.tally.outcomes
        for kind, names in _FEEDBACK_OUTCOMES.items():
            had, found = (sum(outcomes[name] for name in names) for outcomes in both)
            if found < had:
                raise UserError(
                    f"the topics give {found} {kind} records for {self.campaign.name!r}, but Redis "
                    f"has counted {had}. Run this with the workers' field and type settings, "
                    "or with --accept-loss"
                )

    def put_in_place(self, frontier: Frontier) -> Rewritten | None:
        """None if the fence stays, so that the tail must be read again."""
        state, draft, incomplete = self._state, self._draft, self._task.incomplete
        if self._base and not (self._decisions or self._feedback or incomplete):
            release = draft.put_in_place("nothing")
        else:
            draft.remember_early(self._early)
            self._tally.removed, self._tally.read_to = self.campaign.removed_numbers, frontier.now
            self._tally.store()
            # Without its baselines, a campaign would warn again of faults that ended long ago.
            if (held := self._task.state) and state.can_have_had(held.baselines):
                state.baselines = held.baselines
            draft.set_state(_advanced(state, frontier, incomplete))
            release = draft.put_in_place("changed" if self._base else "everything")
        if release == "merged":
            # What is now in place is the base for another try, which has little to add.
            self._start_from(read_without_tables(self._redis, self.campaign))
        if release != "lifted":
            return None
        records = self._decisions, self._feedback
        totals = Totals.of_tally(self.campaign, state.tally)
        return Rewritten(
            self.campaign.name, not self._base, *records, totals, state.incomplete or incomplete
        )


def _advanced(state: StoredState, frontier: Frontier, incomplete: bool) -> StoredState:
    """A copy that says that it includes all that lies before the frontier."""
    impressions, feedback = frontier.layout.impressions.id, frontier.layout.feedback.id
    # Impressions past the committed offsets will be read again. Any of them whose decision was
    # lost before it was published must then count as new.
    done = {impressions: frontier.committed_impressions, feedback: frontier.ends[feedback]}
    applied = {
        topic_id: {
            p: max(end - 1, state.applied[topic_id].get(p, -1)) for p, end in enumerate(ends)
        }
        for topic_id, ends in done.items()
    }
    return replace(
        state,
        checkpoint=frontier.ends,
        applied=applied,
        incomplete=state.incomplete or incomplete,
    )
