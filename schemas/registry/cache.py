"""The schemas of one topic that this process knows, and the ids not to ask about again yet."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from schemas.events import Reason
from schemas.reading.fields import BadRecordError
from schemas.registry.values import Decode
from schemas.registry.wire import FRAME_BYTES, is_framed, schema_id

ASK_AGAIN_SECONDS = 5
MOST_MISSES = 20
# The API's ids are Java's ints, and it answers a larger one as it does a wrong URL.
_LAST_ID = 2**31 - 1
_MOST_MISSES_KEPT = 10_000


class Decoder(NamedTuple):
    decode: Decode | None
    """None for JSON that can be read as it is."""
    is_json: bool


class NotAskedError(BadRecordError):
    """The registry may have the id, but is being spared a flood of questions."""


class _Miss(NamedTuple):
    reason: Reason
    detail: str
    at: float


class _Flood:
    """The different ids of one length that were missed, each soon after the last."""

    def __init__(self) -> None:
        self.ids: set[int] = set()
        self.ends_at = 0.0

    def add(self, id_: int, now: float) -> None:
        if now >= self.ends_at:
            self.ids = set()
        if id_ not in self.ids:
            self.ids.add(id_)
            self.ends_at = now + ASK_AGAIN_SECONDS

    def is_on(self, now: float) -> bool:
        return len(self.ids) >= MOST_MISSES and now < self.ends_at


class SchemaCache:
    """Only `learn` asks the registry, so that a caller chooses where the waiting is done.

    An id never changes its schema, so a decoder is kept for good. Threads may share the cache:
    at worst, two of them ask about the same id.
    """

    def __init__(
        self, load: Callable[[int], Decoder | None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._load = load
        self._clock = clock
        self._decoders: dict[bytes, Decoder] = {}
        self._misses: dict[bytes, _Miss] = {}
        # By the number of digits. Junk gives mostly ids of nine or ten, and so cannot keep the
        # short ids of real schemas from being asked about.
        self._floods: dict[int, _Flood] = defaultdict(_Flood)

    def unanswered(self, values: Iterable[bytes | None]) -> list[bytes]:
        """The frames about which the registry should be asked, the commonest first."""
        frames = Counter([value[:FRAME_BYTES] for value in values if value])
        return [frame for frame, _ in frames.most_common() if self.should_ask(frame)]

    def should_ask(self, value: bytes | None) -> bool:
        if not is_framed(value) or (frame := value[:FRAME_BYTES]) in self._decoders:
            return False
        id_, miss, now = schema_id(frame), self._misses.get(frame), self._clock()
        is_fresh = miss and now < miss.at + ASK_AGAIN_SECONDS
        return id_ <= _LAST_ID and not is_fresh and not self._floods[len(str(id_))].is_on(now)

    def learn(self, values: Iterable[bytes | None]) -> None:
        """Raises UnavailableError at the first question that the registry does not answer."""
        for frame in self.unanswered(values):
            if self.should_ask(frame):
                self._ask(frame)

    def decoder(self, value: bytes) -> Decoder:
        if decoder := self._decoders.get(value[:FRAME_BYTES]):
            return decoder
        id_ = schema_id(value)
        if miss := self._misses.get(value[:FRAME_BYTES]):
            raise BadRecordError(miss.reason, miss.detail)
        if id_ > _LAST_ID:
            raise _not_registered(id_)
        raise NotAskedError(
            "unknown_schema",
            f"schema {id_} was not looked up, because the registry had just lacked "
            f"{MOST_MISSES} other ids",
        )

    def _ask(self, frame: bytes) -> None:
        id_ = schema_id(frame)
        try:
            if not (decoder := self._load(id_)):
                raise _not_registered(id_)
            self._decoders[frame] = decoder
        except BadRecordError as bad:
            now = self._clock()
            if len(self._misses) >= _MOST_MISSES_KEPT:
                self._misses = {}
            self._misses[frame] = _Miss(bad.reason, bad.detail, now)
            self._floods[len(str(id_))].add(id_, now)


def _not_registered(id_: int) -> BadRecordError:
    return BadRecordError("unknown_schema", f"the registry has no schema {id_}")
