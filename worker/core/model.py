"""Impressions, decisions and feedback, as the counting rules see them.

Times are epoch milliseconds. Arms and values are numbers, and an impression's id is a digest.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from hashlib import blake2b
from operator import itemgetter
from typing import Any, NamedTuple, Self

from schemas.campaign import PolicyName
from schemas.limits import grace_ms
from schemas.reading.fields import Fields
from schemas.reading.parser import Kind, ParsedFeedback, first_appended

NO_ARM = -1
UNIT_WEIGHT = 1000
"""The weight of a show to an average viewer."""
HELD, AGREED = 1, 2
"""As a show's `holdout`, which is otherwise 0. AGREED is for an ad that the policy drew too."""

# Long enough that two ids never collide, and short enough for a 16-byte block of Redis's memory.
DIGEST_BYTES = 14
_EMPTY_HASH = blake2b(digest_size=DIGEST_BYTES)

_COLUMNS = itemgetter(
    "impression_id",
    "eligible_arms",
    "segment",
    "context",
    "user_id",
    "slots",
    "adbandit_first_appended_ms",
    "reply_partition",
)


def digest_of(impression_id: str) -> bytes:
    # Copying a hash is quicker than setting one up.
    digest = _EMPTY_HASH.copy()
    digest.update(impression_id.encode())
    return digest.digest()


class Impressions(NamedTuple):
    """Held by column, so that most loops over them run inside the interpreter's own functions."""

    ids: Sequence[str]
    digests: Sequence[bytes]
    eligible_arms: Sequence[list[str] | None]
    segments: Sequence[str | None]
    contexts: Sequence[dict[str, Any] | None]
    users: Sequence[str | None]
    slots: Sequence[int | None]
    partitions: Sequence[int]
    offsets: Sequence[int]
    appended: Sequence[int]
    first_appended: Sequence[int]
    """Earlier than `appended` for a dead letter that was sent back."""
    reply_partitions: Sequence[int | None]

    @classmethod
    def of(
        cls,
        events: Sequence[Fields],
        partitions: Sequence[int],
        offsets: Sequence[int],
        appended: Sequence[int],
    ) -> Self:
        ids, *viewer, retried, reply_to = zip(*map(_COLUMNS, events), strict=True)
        first = list(map(first_appended, retried, appended)) if any(retried) else appended
        digests = list(map(digest_of, ids))
        return cls._make((ids, digests, *viewer, partitions, offsets, appended, first, reply_to))


Pick = tuple[int, float, int, int]
"""One slot's arm, probability, rival and weight. The arm is NO_ARM if no ad was left for it."""


class Proposals(NamedTuple):
    """What the sampler drew for each impression. One whose id is known keeps its old decision."""

    arms: Sequence[int]
    probabilities: Sequence[float]
    holdouts: Sequence[int]
    rivals: Sequence[int]
    weights: Sequence[int]
    cohorts: Sequence[int]
    later_slots: Sequence[tuple[Pick, ...]]
    """The columns before are the first slot's. This is empty if only one ad was asked for."""


class Show(NamedTuple):
    """What was decided for one slot, which never changes. Many decisions of a batch share one."""

    arm: int
    probability: float
    holdout: int
    rival: int
    """NO_ARM if every active ad was eligible. Otherwise a second draw, among the other eligible
    ads, or the arm itself if none had a chance."""
    weight: int
    """How much likelier this viewer seemed to click this ad than the average viewer."""
    context: tuple[int, ...]
    """The viewer's values that have a place, in rising order."""
    policy: PolicyName
    stale: bool
    not_shown: bool
    """The caller had given up before it was decided."""
    decided_at: int
    window: int
    feedback_from: int
    lineup: int = 0
    """The campaign's line-up at the time. Zero for a show with a rival, whose duel needs none."""
    slot: int = 0
    """From 1, or zero if only one ad was asked for. A lone ad has a position of its own."""
    cohort: int = 0
    """Of the user, or zero if there is none."""
    conversion_window: int = 0
    """Zero if conversions are skipped."""
    needs_slot: bool = False
    """Whether feedback must say which of several ads it means. If not, it means the first."""

    def beside(
        self, slot: int, arm: int, probability: float, rival: int, weight: int, not_shown: bool
    ) -> "Show":
        """The show in another slot of the same decision."""
        _, _, held, _, _, context, policy, stale, _, at, window, start, lineup, _, *rest = self
        choice = arm, probability, min(held, HELD), rival, weight, context, policy, stale, not_shown
        return new_show((*choice, at, window, start, lineup, slot, *rest))

    @property
    def feedback_until(self) -> int:
        return self.decided_at + self.window + grace_ms(self.window)

    @property
    def conversions_until(self) -> int:
        return self.decided_at + self.conversion_window + grace_ms(self.conversion_window)

    @property
    def open_until(self) -> int:
        """No feedback that reaches Kafka later can count, whether it was clicked or not."""
        return max(self.feedback_until, self.conversion_window and self.conversions_until)


class Reaction(NamedTuple):
    """What feedback has said about one show."""

    withdrawn: bool = False
    delay_bin: int | None = None
    """Set once it is clicked."""


NO_REACTION = Reaction()


UNNAMED = 255
"""The place of feedback that does not say which of several ads it means."""


class Order(NamedTuple):
    """The conversions of an impression that have the same first three fields."""

    key: bytes
    """A digest of the event id."""
    place: int
    """Of its show among the decision's, or UNNAMED."""
    needs_click: bool
    """It came after the click window."""
    arrived: int
    value: int
    """Of the copy that arrived first."""
    copies: int


class Decision(NamedTuple):
    """A show for each slot, where the impression was first read, and what feedback has said."""

    shows: tuple[Show, ...]
    partition: int
    offset: int
    reactions: tuple[Reaction, ...] = ()
    """One for each show, or none while no show has any."""
    orders: tuple[Order, ...] = ()

    @property
    def show(self) -> Show:
        """The first, which has the times and the viewer that all have."""
        return self.shows[0]

    @property
    def identity(self) -> tuple[int, int, int]:
        """The same each time that one decision is published."""
        return self.shows[0].decided_at, self.partition, self.offset

    @property
    def lingers(self) -> bool:
        """Whether it was clicked, and so must be remembered through a conversion window."""
        return bool(self.shows[0].conversion_window and self.clicked)

    @property
    def needed_until(self) -> int:
        """No feedback that reaches Kafka later can count."""
        show = self.shows[0]
        return max(show.feedback_until, self.lingers and show.conversions_until)

    @property
    def clicked(self) -> list[int]:
        """The places of the shows that have a click."""
        return [place for place, each in enumerate(self.reactions) if each.delay_bin is not None]

    def reaction(self, place: int) -> Reaction:
        return self.reactions[place] if self.reactions else NO_REACTION

    def with_reaction(self, place: int, reaction: Reaction) -> "Decision":
        shows, partition, offset, reactions, orders = self
        reactions = reactions or (NO_REACTION,) * len(shows)
        reactions = *reactions[:place], reaction, *reactions[place + 1 :]
        return new_decision((shows, partition, offset, reactions, orders))

    def is_counted(self, place: int) -> bool:
        show, withdrawn = self.shows[place], self.reaction(place).withdrawn
        return not (show.arm == NO_ARM or show.stale or show.not_shown or withdrawn)


new_show: Callable[[tuple[object, ...]], Show] = partial(tuple.__new__, Show)
new_impressions: Callable[[Iterable[object]], Impressions] = partial(tuple.__new__, Impressions)
new_decision: Callable[[tuple[object, ...]], Decision] = partial(tuple.__new__, Decision)
"""Each takes all the fields, and saves the call into Python that a NamedTuple makes."""


class Feedback(NamedTuple):
    digest: bytes
    partition: int
    offset: int
    appended: int
    kind: Kind
    happened: int
    first_appended: int
    """What it is judged by. Earlier than `appended` for a dead letter that was sent back."""
    time_replaced: bool = False
    slot: int = 0
    event_id: str = ""
    value: int = 0
    arm: str = ""
    currency: str = ""
    cause: str = ""

    @property
    def was_retried(self) -> bool:
        return self.kind != "skipped" and self.first_appended < self.appended

    @classmethod
    def of(cls, event: ParsedFeedback, partition: int, offset: int, appended: int) -> Self:
        _, impression_id, *rest, _doubt, _fault = event
        return cls._make((digest_of(impression_id), partition, offset, appended, *rest))


class Watermarks(NamedTuple):
    """All that reached each input before these times has been read."""

    impressions: int
    feedback: int
