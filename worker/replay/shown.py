"""The ads that a campaign has shown, each with what it earned, in the order of time."""

import marshal
from array import array
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from schemas.campaign import Campaign, PolicyName
from worker.core.context import Value
from worker.core.eligible import read_ranges
from worker.core.feedback import click_times
from worker.core.model import Decision
from worker.core.orders import baskets_of
from worker.replay.join import Story, temporary_database
from worker.replay.recount import Recount, which_decision

_CACHE_MB = 16
_CACHED_SETS = 4096


class ShownAd(NamedTuple):
    """One that counts as shown. Times are epoch milliseconds."""

    time: int
    impression_id: str
    policy: PolicyName
    values: tuple[Value, ...]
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

    def __init__(self, campaign: Campaign, recount: Recount, feedback_read_to: int) -> None:
        self.attributes: set[str] = set()
        """Those that any of the ads has a value of."""
        self._campaign = campaign
        self._recount = recount
        self._feedback_read_to = feedback_read_to
        self._eligible = lru_cache(_CACHED_SETS)(self._read_eligible)
        self._numbers = lru_cache(_CACHED_SETS)(self._read_numbers)
        self._db = temporary_database(_CACHE_MB)
        self._db.executescript(
            """
            CREATE TABLE decisions (
                time INTEGER, partition_ INTEGER, offset_ INTEGER, ads INTEGER, packed BLOB
            );
            CREATE TABLE eligible (key TEXT PRIMARY KEY, ranges TEXT);
            """
        )

    def close(self) -> None:
        self._db.close()

    def add(self, stories: Iterator[Story], times: range) -> None:
        """Keep the ads that were decided at these times."""
        rows = (row for story in stories for row in self._rows(story, times))
        self._db.executemany("INSERT INTO decisions VALUES (?, ?, ?, ?, ?)", rows)

    def count(self, after: int) -> int:
        query = "SELECT total(ads) FROM decisions WHERE time > ?"
        return int(self._db.execute(query, [after]).fetchone()[0])

    def in_order(self, after: int) -> Iterator[ShownAd]:
        query = "SELECT packed FROM decisions WHERE time > ? ORDER BY time, partition_, offset_"
        for [packed] in self._db.execute(query, [after]):
            shared, ranges, key, ads = marshal.loads(packed)
            for own, arms in ads:
                yield _new_ad((*shared, *own, self._eligible(ranges, key, arms)))

    def _rows(self, story: Story, times: range) -> Iterator[tuple[int, int, int, int, bytes]]:
        for each in story.decisions:
            if each.eligible and each.eligible_key:
                row = each.eligible_key, each.eligible
                self._db.execute("INSERT OR IGNORE INTO eligible VALUES (?, ?)", row)
        standing = self._recount.add(None, story.decisions, story.feedback).standing
        for index, decision in enumerate(standing):
            show, identity = decision.show, decision.identity
            if show.decided_at not in times:
                continue
            clicked = {}
            if decision.reactions:
                own = (each for each in story.feedback if which_decision(standing, each) == index)
                clicked = click_times(decision, own)
            if not (ads := self._ads(decision, clicked)):
                continue
            # It may have been published several times, and not always with its eligible ads.
            for published in story.decisions:
                if published.decision.identity == identity:
                    copy = published
                    if copy.eligible or copy.eligible_key:
                        break
            self.attributes.update([attribute for attribute, _ in copy.values])
            is_open = show.open_until >= self._feedback_read_to
            values = tuple(copy.values)
            shared = show.decided_at, copy.impression_id, show.policy, values, show.holdout, is_open
            yield (
                *identity,
                len(ads),
                marshal.dumps((shared, copy.eligible, copy.eligible_key, ads)),
            )

    def _ads(self, decision: Decision, clicked: dict[int, int]) -> list[tuple[object, object]]:
        """Each counted show's own fields, and the arms of the slots up to its own."""
        baskets = baskets_of(decision) if decision.orders else {}
        ads: list[tuple[object, object]] = []
        arms: tuple[int, ...] = ()
        for place, show in enumerate(decision.shows):
            arms += (show.arm,)
            if decision.is_counted(place):
                basket = baskets.get(place)
                earned = (len(basket), sum(order.value for order in basket)) if basket else (0, 0)
                name = self._campaign.arms[show.arm]
                ads.append(((place + 1, name, show.probability, clicked.get(place), *earned), arms))
        return ads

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
