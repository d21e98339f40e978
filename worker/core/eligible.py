"""Which ads a decision was drawn among, as its record says it.

An ad is given by its number, which is its place in the campaign's `arms` and never changes. Redis
stores none of this with a decision, so it is worked out as the record is written.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b

import numpy as np

from schemas.campaign import Campaign
from schemas.flights import unchanged_around
from worker.core.model import NO_ARM, Decision, Impressions

# Active ads that take more characters than this are listed once a second, and otherwise given by
# a key. Hundreds of paused ads would make each record many times as long.
_LONGEST_REPEATED = 48
_LISTED_EVERY_MS = 1000
_KEY_BYTES = 8
# For fewer ads, looking for ranges costs more than it can save.
_FEWEST_FOR_RANGES = 64


def as_ranges(numbers: Iterable[int]) -> str:
    """Such as `0-4,7`."""
    places = np.fromiter(numbers, np.intp)
    edges = np.flatnonzero(np.diff(np.bincount(places) > 0, prepend=False, append=False)).tolist()
    runs = zip(edges[::2], edges[1::2], strict=True)
    return ",".join([f"{a}-{end - 1}" if end - a > 1 else str(a) for a, end in runs])


def read_ranges(text: str) -> list[int]:
    """In rising order, each once."""
    numbers: set[int] = set()
    for part in text.split(","):
        first, _, last = part.partition("-")
        numbers.update(range(int(first), int(last or first) + 1))
    return sorted(numbers)


class _Active:
    """The ads that run from one start or end of a flight to the next."""

    def __init__(self, campaign: Campaign, at: int) -> None:
        self.since, self.until = unchanged_around(campaign.flights.values(), at)
        self._numbers = {campaign.arms[number]: number for number in campaign.at(at).active}
        self._digits = {arm: str(number) for arm, number in self._numbers.items()}
        ranges = as_ranges(self._numbers.values())
        self.all = self.listed = ranges and f',"eligible":"{ranges}"'
        """The fields for a draw among them all: as most records have them, and with the list."""
        if len(ranges) > _LONGEST_REPEATED:
            key = blake2b(ranges.encode(), digest_size=_KEY_BYTES).hexdigest()
            self.all = f',"eligible_key":"{key}"'
            self.listed += self.all
        self.listed_at = -math.inf

    def among(self, names: list[str] | None) -> str:
        if names is None:
            return self.all
        if len(names) < _FEWEST_FOR_RANGES:
            ranges = ",".join(filter(None, map(self._digits.get, names)))
        else:
            ranges = as_ranges(map(self._numbers.__getitem__, self._numbers.keys() & names))
        return ranges and f',"eligible":"{ranges}"'


class EligibleWriter:
    """For one definition of a campaign, which came into force at `defined_at`."""

    def __init__(self, campaign: Campaign, defined_at: float = math.inf) -> None:
        self._campaign = campaign
        self._defined_at = defined_at
        self._active: _Active | None = None

    def write(
        self, asked: Impressions, answers: Sequence[Decision | None], new: Mapping[bytes, Decision]
    ) -> list[str]:
        """For each answer, the fields to add to its record, or nothing if they cannot be known.

        `new` has the decisions that were made just now, all at one time.
        """
        count, lists = len(answers), asked.eligible_arms
        fields, at = [""] * count, 0
        if new:
            at = next(iter(new.values())).shows[0].decided_at
            active = self._active_at(at)
            if lists.count(None) == count:
                fields = [active.all] * count
            else:
                fields = list(map(active.among, lists))
        if len(new) < count:
            self._correct_repeats(fields, asked, answers, new)

        if (last := self._active) and last.listed is not last.all:
            # With nothing new, these may be read again because the list was never published.
            is_due = not new or at >= last.listed_at + _LISTED_EVERY_MS
            if is_due and last.all in fields:
                fields[fields.index(last.all)], last.listed_at = last.listed, at
        return fields

    def _correct_repeats(
        self,
        fields: list[str],
        asked: Impressions,
        answers: Sequence[Decision | None],
        new: Mapping[bytes, Decision],
    ) -> None:
        """Those are the answers that were made for an earlier record, or an earlier reading."""
        places = zip(asked.digests, answers, asked.partitions, asked.offsets, strict=True)
        for index, (digest, answer, partition, offset) in enumerate(places):
            is_own = answer and answer.offset == offset and answer.partition == partition
            if is_own and digest in new:
                continue
            fields[index] = ""
            if not answer or (show := answer.show).arm == NO_ARM:
                continue
            if digest in new or show.decided_at > self._defined_at:
                active = self._active_at(show.decided_at)
                if is_own:
                    fields[index] = active.among(asked.eligible_arms[index])
                elif show.rival == NO_ARM:
                    # Otherwise the first impression with this id had a list, which is not kept.
                    fields[index] = active.all

    def _active_at(self, at: int) -> _Active:
        active = self._active
        if not (active and active.since <= at < active.until):
            active = self._active = _Active(self._campaign, at)
        return active
