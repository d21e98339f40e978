"""Impressions, decisions and feedback, as the counting rules see them.

Times are epoch milliseconds. Arms and values are numbers, and an impression's id is a digest.
"""

from hashlib import blake2b
from typing import Any, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from schemas.campaign import PolicyName
from schemas.limits import grace_ms
from schemas.reading.fields import Fields
from schemas.reading.parser import Kind, ParsedFeedback, first_appended
from worker.core.context import Viewer

NO_ARM = -1
UNIT_WEIGHT = 1000
"""The weight of a show to an average viewer."""
HELD, AGREED = 1, 2
"""As a show's `holdout`, which is otherwise 0. AGREED is for an ad that the policy drew too."""

# Long enough that two ids never collide, and short enough for a 16-byte block of Redis's memory.
DIGEST_BYTES = 14
_EMPTY_HASH = blake2b(digest_size=DIGEST_BYTES)


def digest_of(impression_id: str) -> bytes:
    # Copying a hash is quicker than setting one up.
    digest = _EMPTY_HASH.copy()
    digest.update(impression_id.encode())
    return digest.digest()


class Impression(Struct, gc=False):
    id: str
    digest: bytes
    partition: int
    offset: int
    appended: int
    first_appended: int
    """Earlier than `appended` for a dead letter that was sent back."""
    eligible_arms: list[str] | None = None
    segment: str | None = None
    context: dict[str, Any] | None = None
    user_id: str | None = None
    slots: int = 1
    reply_partition: int | None = None

    @classmethod
    def of(cls, event: Fields, partition: int, offset: int, appended: int) -> Self:
        retried = event["adbandit_first_appended_ms"]
        return cls(
            event["impression_id"],
            digest_of(event["impression_id"]),
            partition,
            offset,
            appended,
            first_appended(retried, appended) if retried else appended,
            event["eligible_arms"],
            event["segment"],
            event["context"],
            event["user_id"],
            event["slots"] or 1,
            event["reply_partition"],
        )


class Pick(Struct, frozen=True, gc=False):
    """What was drawn for one slot."""

    arm: int
    probability: float
    rival: int = NO_ARM
    weight: int = UNIT_WEIGHT


class Proposal(Struct, gc=False):
    """What the sampler draws for an impression. One whose id is known keeps its old decision."""

    viewer: Viewer
    eligible: frozenset[str] | None
    """None if every active ad is."""
    slots: int
    """How many can be filled."""
    holdout: int = 0
    cohort: int = 0
    user_key: int = 0
    picks: tuple[Pick, ...] = ()
    taken: tuple[int, ...] = ()
    """The picks by their columns among the active arms, while further slots are to be filled."""


class Show(Struct, frozen=True, gc=False):
    """What was decided for one slot, which never changes."""

    arm: int
    probability: float
    holdout: int
    rival: int
    """NO_ARM if every active ad was eligible. Otherwise a second draw, among the other eligible
    ads, or the arm itself if none had a chance."""
    weight: int
    """How much likelier this viewer seemed to click this ad than the average viewer."""
    context: tuple[int, ...]
    """The viewer's values that have counters, in rising order."""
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

    def beside(self, slot: int, pick: Pick, not_shown: bool) -> "Show":
        """The show in another slot of the same decision."""
        return replace(
            self,
            arm=pick.arm,
            probability=pick.probability,
            holdout=min(self.holdout, HELD),
            rival=pick.rival,
            weight=pick.weight,
            not_shown=not_shown,
            slot=slot,
        )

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
"""The index for feedback that does not say which of several ads it means."""


class Order(NamedTuple):
    """The conversions of an impression that have the same first three fields."""

    key: bytes
    """A digest of the event id."""
    show: int
    """Its index among the decision's shows, or UNNAMED."""
    needs_click: bool
    """It came after the click window."""
    arrived: int
    value: int
    """Of the copy that arrived first."""
    copies: int


class Decision(Struct, frozen=True, gc=False):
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
        """The indexes of the shows that have a click."""
        return [index for index, each in enumerate(self.reactions) if each.delay_bin is not None]

    def reaction(self, index: int) -> Reaction:
        return self.reactions[index] if self.reactions else NO_REACTION

    def with_reaction(self, index: int, reaction: Reaction) -> "Decision":
        reactions = self.reactions or (NO_REACTION,) * len(self.shows)
        return replace(self, reactions=(*reactions[:index], reaction, *reactions[index + 1 :]))

    def is_counted(self, index: int) -> bool:
        show, withdrawn = self.shows[index], self.reaction(index).withdrawn
        return not (show.arm == NO_ARM or show.stale or show.not_shown or withdrawn)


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
