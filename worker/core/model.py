"""Impressions, decisions and feedback, as the counting rules see them.

Times are epoch milliseconds. Arms and segments are numbers, and an impression's id is a digest.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from hashlib import blake2b
from operator import itemgetter
from typing import NamedTuple, Self

from schemas.campaign import PolicyName
from schemas.limits import grace_ms
from schemas.parsing import Fields, Kind, ParsedFeedback, first_appended

NO_ARM = -1
NO_SEGMENT = 0

# Long enough that two ids never collide, and short enough for a 16-byte block of Redis's memory.
DIGEST_BYTES = 14
_EMPTY_HASH = blake2b(digest_size=DIGEST_BYTES)

_COLUMNS = itemgetter(
    "impression_id", "eligible_arms", "segment", "adbandit_first_appended_ms", "reply_partition"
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
        ids, eligible, segments, retried, reply_to = zip(*map(_COLUMNS, events), strict=True)
        first = list(map(first_appended, retried, appended)) if any(retried) else appended
        digests = list(map(digest_of, ids))
        return cls(ids, digests, eligible, segments, partitions, offsets, appended, first, reply_to)


class Segments:
    """A campaign's segments, numbered from 1 as they first appeared. It is never changed."""

    __slots__ = ("names", "numbers")

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.numbers = {name: number for number, name in enumerate(names, start=1)}


class Proposals(NamedTuple):
    """What the sampler drew for each impression. One whose id is known keeps its old decision."""

    arms: Sequence[int]
    probabilities: Sequence[float]
    holdouts: Sequence[bool]


class Show(NamedTuple):
    """What was decided, which never changes. Many decisions of a batch share one."""

    arm: int
    probability: float
    policy: PolicyName
    holdout: bool
    segment: int
    stale: bool
    not_shown: bool
    """The caller had given up before it was decided."""
    decided_at: int
    window: int
    feedback_from: int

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
