"""Counting all that the topics say about one impression id, by the worker's own rules."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from operator import gt
from typing import NamedTuple

from msgspec.structs import replace

from schemas.campaign import Campaign
from schemas.errors import UserError
from worker.core import rules
from worker.core.changes import Changes
from worker.core.context import Value
from worker.core.feedback import apply_feedback, may_be_early
from worker.core.model import NO_ARM, Decision, Feedback, Show
from worker.core.tally import Tally
from worker.replay.join import Published

_MOST_UNFOLDED_CELLS = 100_000
# Redis refuses to add to a larger number, which would stop the worker.
_MOST_REVENUE = 2**63 - 1


class Ending(NamedTuple):
    standing: list[Decision]
    """The decisions that count for this id, oldest first, with their feedback applied."""
    early: list[Feedback]
    """What the next decision for this id must know of."""
    overruled: list[Published]
    """Decisions that contradict one that reached the topic earlier."""

    @property
    def last(self) -> Decision | None:
        return self.standing[-1] if self.standing else None


class Recount:
    """Adds to a tally, which it folds as of `now`."""

    def __init__(self, campaign: Campaign, tally: Tally, now: int) -> None:
        self._campaign = campaign
        self._tally = tally
        tally.removed = campaign.removed_numbers
        self._second = now // 1000
        self._changes = Changes()
        self.whole_since: Sequence[int] = 0, 0
        """For decisions and for feedback, the time since which nothing has expired.

        A show that an expired record may be about is left out of the pairs.
        """

    def tally(self) -> Tally:
        self._tally.add(self._changes)
        self._tally.fold(self._second)
        self._changes = Changes()
        revenue = self._tally.totals["revenue"]
        for arm, millionths in revenue.items():
            revenue[arm] = min(millionths, _MOST_REVENUE)
        return self._tally

    def add(
        self,
        remembered: Decision | None,
        decisions: Iterable[Published],
        feedback: Iterable[Feedback],
        take_back: bool = False,
    ) -> Ending:
        """`remembered` is a decision for the same id that the tally includes already.

        `take_back` undoes an earlier call that had the same records.
        """
        if len(self._changes.cells) + len(self._changes.viewers) > _MOST_UNFOLDED_CELLS:
            self.tally()
        changes = Changes() if take_back else self._changes
        ending = settle(
            remembered, decisions, feedback, self._numbered, changes, self._campaign.arms
        )
        for decision in ending.standing:
            if not (remembered and remembered.identity == decision.identity):
                rules.count_shows(changes, decision.shows)
        if take_back:
            self._changes.add(changes, -1)
        return ending

    def _numbered(self, published: Published) -> Decision:
        """The decision with its arms and values as this campaign numbers them."""
        decision, first = published.decision, published.decision.show
        context = tuple(sorted(map(self._value_number, published.values)))
        if not all(map(gt, (first.decided_at, first.feedback_from), self.whole_since)):
            context = ()
        number = partial(arm_number, self._campaign)
        shows = (
            replace(show, arm=number(arm), rival=number(rival), context=context)
            for show, (arm, rival) in zip(decision.shows, published.arms, strict=True)
        )
        return Decision(tuple(shows), decision.partition, decision.offset)

    def _value_number(self, value: Value) -> int:
        """A decision names only values that had counters, so each gets them here at once."""
        if value not in self._tally.values.numbers:
            self._tally.values = self._tally.values.plus(value)
        return self._tally.values.numbers[value]


def arm_number(campaign: Campaign, arm: str | None) -> int:
    if arm is None:
        return NO_ARM
    if (number := campaign.arm_index.get(arm)) is None:
        raise UserError(
            f"the decisions topic names the arm {arm!r}, "
            f"which the definition of {campaign.name!r} lacks"
        )
    return number


def settle(
    remembered: Decision | None,
    decisions: Iterable[Published],
    feedback: Iterable[Feedback],
    numbered: Callable[[Published], Decision],
    changes: Changes,
    arms: Sequence[str],
) -> Ending:
    """Find which of an id's decisions stand, and apply its feedback to them.

    What the feedback counts for is added to `changes`. The shows themselves are not.
    """
    standing = [remembered] if remembered else []
    seen, overruled = {remembered.identity} if remembered else set(), []
    for published in decisions:
        decision = numbered(published)
        if (identity := decision.identity) in seen:
            continue
        seen.add(identity)
        # An id that comes again after it was forgotten is a new impression.
        if standing and any(_overlap(decision.show, other.show) for other in standing):
            overruled.append(published)
        else:
            standing.append(decision)
    if len(standing) > 1:
        standing.sort(key=lambda decision: decision.identity)

    early = []
    for each in feedback:
        index = which_decision(standing, each)
        if after := apply_feedback(standing[index] if standing else None, each, changes, arms):
            standing[index] = after
        if may_be_early(after, each):
            early.append(each)
    return Ending(standing, early, overruled)


def which_decision(standing: Sequence[Decision], feedback: Feedback) -> int:
    """Of an id's decisions, the index of the one that this feedback can be about."""
    return sum(_is_for_later(feedback, a.show, b.show) for a, b in pairwise(standing))


def _is_for_later(feedback: Feedback, earlier: Show, later: Show) -> bool:
    """Of two decisions for one id. Clicks play no part, since they may be read in any order.

    What the earlier one took after its grace lies before the later one's `feedback_from`. A retried
    dead letter finds the earlier one only if the id has not been decided again since.
    """
    later_from = max(earlier.feedback_until + 1, later.feedback_from)
    return feedback.first_appended >= later_from or feedback.appended >= later.decided_at


def _overlap(one: Show, other: Show) -> bool:
    return one.decided_at <= other.feedback_until and other.decided_at <= one.feedback_until
