"""The ads that a campaign has shown, each with what it earned, in the order of time."""

import marshal
from array import array
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from schemas.campaign import Campaign, PolicyName
from worker.core.changes import Changes
from worker.core.eligible import read_ranges
from worker.core.feedback import click_times
from worker.core.model import Decision
from worker.core.orders import baskets_of
from worker.replay.coverage import Coverage
from worker.replay.join import Published, Story, temporary_database
from worker.replay.recount import arm_number, settle, which_decision

_CACHE_MB = 16
_CACHED_SETS = 4096

_Row = tuple[int, int, int, bytes]
_Ads = list[tuple[tuple[object, ...], tuple[int, ...]]]
"""Of one decision: each ad's own fields, and the arms of the slots up to and including its own."""


class ShownAd(NamedTuple):
    """One that counts as shown. Times are epoch milliseconds."""

    time: int
    impression_id: str
    policy: PolicyName
    viewer: dict[str, str]
    """The label of each attribute that is known, the segment included."""
    holdout: bool
    window_open: bool
    slot: int
    arm: str
    probability: float
    clicked_at: int | None
    conversions: int
    revenue: int
    """In millionths."""
    eligible: bytes | None
    """The numbers of the arms that it was drawn among, as an `array("H")` holds them.

    Many rows have the same, and bytes are quick to look up even for thousands of arms.
    """


_new_ad = partial(tuple.__new__, ShownAd)


class ShownAds:
    """Stories come in no useful order, so their ads are sorted on disk, and memory stays flat."""

    def __init__(self, campaign: Campaign, coverage: Coverage, feedback_read_to: int) -> None:
        self.attributes: set[str] = set()
        """Those that any of the ads has a value of."""
        self.count = 0
        self._campaign = campaign
        self._coverage = coverage
        self._feedback_read_to = feedback_read_to
        self._eligible = lru_cache(_CACHED_SETS)(self._read_eligible)
        self._numbers = lru_cache(_CACHED_SETS)(self._read_numbers)
        self._db = temporary_database(_CACHE_MB)
        self._db.executescript(
            """
            CREATE TABLE decisions (time INTEGER, partition_ INTEGER, offset_ INTEGER, packed BLOB);
            CREATE TABLE eligible (key TEXT PRIMARY KEY, ranges TEXT);
            """
        )

    def close(self) -> None:
        self._db.close()

    def add(self, stories: Iterable[Story], times: range) -> None:
        """Keep the ads that were decided at these times."""
        self._db.executemany(
            "INSERT INTO decisions VALUES (?, ?, ?, ?)", self._rows(stories, times)
        )

    def in_order(self, after: int) -> Iterator[ShownAd]:
        query = "SELECT packed FROM decisions WHERE time > ? ORDER BY time, partition_, offset_"
        for [packed] in self._db.execute(query, [after]):
            shared, ranges, key, ads = marshal.loads(packed)
            for own, arms in ads:
                yield _new_ad((*shared, *own, self._eligible(ranges, key, arms)))

    def _rows(self, stories: Iterable[Story], times: range) -> Iterator[_Row]:
        numbered, note, arms = self._numbered, self._coverage.note, self._campaign.arms
        for _, published, feedback in stories:
            for each in published:
                if each.eligible_key and each.eligible:
                    row = each.eligible_key, each.eligible
                    self._db.execute("INSERT OR IGNORE INTO eligible VALUES (?, ?)", row)
            if feedback or len(published) > 1:
                # No tally is wanted, so what the feedback would add to one is dropped.
                standing = settle(None, published, feedback, numbered, Changes(), arms).standing
            else:
                standing = [numbered(published[0])]
            for index, decision in enumerate(standing):
                note(decision)
                if decision.shows[0].decided_at not in times:
                    continue
                clicked = {}
                if decision.reactions:
                    own = (each for each in feedback if which_decision(standing, each) == index)
                    clicked = click_times(decision, own, arms)
                if ads := self._ads(decision, clicked):
                    yield self._row(_fullest_copy(published, decision), ads)

    def _numbered(self, published: Published) -> Decision:
        """The decision with its arms' numbers. Its rivals and values matter only to a tally."""
        shows = zip(published.decision.shows, published.arms, strict=True)
        numbered = [replace(show, arm=arm_number(self._campaign, arm)) for show, (arm, _) in shows]
        return replace(published.decision, shows=tuple(numbered))

    def _ads(self, decision: Decision, clicked: dict[int, int]) -> _Ads:
        baskets = baskets_of(decision) if decision.orders else {}
        ads: _Ads = []
        arms: tuple[int, ...] = ()
        for index, show in enumerate(decision.shows):
            arms += (show.arm,)
            if decision.is_counted(index):
                basket = baskets.get(index)
                earned = (len(basket), sum(order.value for order in basket)) if basket else (0, 0)
                name = self._campaign.arms[show.arm]
                ads.append(((index + 1, name, show.probability, clicked.get(index), *earned), arms))
        return ads

    def _row(self, published: Published, ads: _Ads) -> _Row:
        decision, viewer = published.decision, dict(published.values)
        show, impression_id = decision.show, published.impression_id
        self.attributes.update(viewer)
        self.count += len(ads)
        is_open = show.open_until >= self._feedback_read_to
        shared = show.decided_at, impression_id, show.policy, viewer, show.holdout > 0, is_open
        packed = marshal.dumps((shared, published.eligible, published.eligible_key, ads))
        return show.decided_at, decision.partition, decision.offset, packed

    def _read_eligible(
        self, ranges: str | None, key: str | None, arms: tuple[int, ...]
    ) -> bytes | None:
        """For the slot that shows the last of these arms."""
        numbers = array("H", self._numbers(ranges, key))
        # This also finds that nothing is known, since there are then no numbers.
        if not all(map(numbers.__contains__, arms)):
            return None
        for earlier in arms[:-1]:
            numbers.remove(earlier)
        return numbers.tobytes()

    def _read_numbers(self, ranges: str | None, key: str | None) -> "array[int]":
        if key and not ranges:
            query = "SELECT max(ranges) FROM eligible WHERE key = ?"
            [ranges] = self._db.execute(query, [key]).fetchone()
        numbers = read_ranges(ranges) if ranges else []
        return array("H", numbers if numbers and numbers[-1] < len(self._campaign.arms) else ())


def _fullest_copy(published: list[Published], decision: Decision) -> Published:
    """A decision may be published several times, and not always with its eligible ads."""
    if len(published) == 1:
        return published[0]
    copies = (each for each in published if each.decision.identity == decision.identity)
    return max(copies, key=lambda copy: bool(copy.eligible or copy.eligible_key))
