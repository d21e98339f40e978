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
from schemas.parsing import Fields, Kind, ParsedFeedback, first_appended

NO_ARM = -1
UNIT_WEIGHT = 1000
"""The weight of a show to an average viewer."""

# Long enough that two ids never collide, and short enough for a 16-byte block of Redis's memory.
DIGEST_BYTES = 14
_EMPTY_HASH = blake2b(digest_size=DIGEST_BYTES)

_COLUMNS = itemgetter(
    "impression_id",
    "eligible_arms",
    "segment",
    "context",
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


class Proposals(NamedTuple):
    """What the sampler drew for each impression. One whose id is known keeps its old decision."""

    arms: Sequence[int]
    probabilities: Sequence[float]
    holdouts: Sequence[bool]
    rivals: Sequence[int]
    weights: Sequence[int]


class Show(NamedTuple):
    """What was decided, which never changes. Many decisions of a batch share one."""

    arm: int
    probability: float
    holdout: bool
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

    @property
    def feedback_until(self) -> int:
        return self.decided_at + self.window + grace_ms(self.window)


class Decision(NamedTuple):
    """A show, the place where its impression was first read, and what feedback has said since."""

    show: Show
    partition: int
    offset: int
    withdrawn: bool = False
    delay_bin: int | None = None
    """Set once it is clicked."""

    @property
    def identity(self) -> tuple[int, int, int]:
        """The same each time that one decision is published."""
        return self.show.decided_at, self.partition, self.offset

    @property
    def is_counted(self) -> bool:
        show = self.show
        return not (show.arm == NO_ARM or show.stale or show.not_shown or self.withdrawn)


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

    @property
    def was_retried(self) -> bool:
        return self.kind != "skipped" and self.first_appended < self.appended

    @classmethod
    def of(cls, event: ParsedFeedback, partition: int, offset: int, appended: int) -> Self:
        _, impression_id, *rest = event
        return cls._make((digest_of(impression_id), partition, offset, appended, *rest))


class Watermarks(NamedTuple):
    """All that reached each input before these times has been read."""

    impressions: int
    feedback: int
