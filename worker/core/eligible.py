"""Which ads a decision was drawn among, as its record says it.

An ad is given by its number, which is its place in the campaign's `arms` and never changes. Redis
stores none of this with a decision, so it is worked out as the record is written.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from hashlib import blake2b
from itertools import repeat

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
        active = campaign.at(at).active
        self._numbers = {campaign.arms[number]: number for number in active}
        self._digits = {arm: str(number) for arm, number in self._numbers.items()}
        ranges = as_ranges(active)
        self.listed = self.usual = f',"eligible":"{ranges}"'
        if len(ranges) > _LONGEST_REPEATED:
            key = blake2b(ranges.encode(), digest_size=_KEY_BYTES).hexdigest()
            self.usual = f',"eligible_key":"{key}"'
            self.listed += self.usual
        self._listed_at = -math.inf

    def list_again(self) -> None:
        self._listed_at = -math.inf

    def all(self, at: int) -> str:
        if at < self._listed_at + _LISTED_EVERY_MS:
            return self.usual
        self._listed_at = at
        return self.listed

    def among(self, names: list[str]) -> str:
        if len(names) < _FEWEST_FOR_RANGES:
            ranges = ",".join(filter(None, map(self._digits.get, names)))
        else:
            ranges = as_ranges([self._numbers[name] for name in names if name in self._numbers])
        return ranges and f',"eligible":"{ranges}"'


class EligibleWriter:
    """For one definition of a campaign, which came into force at `defined_at`."""

    def __init__(self, campaign: Campaign, defined_at: float = math.inf) -> None:
        self._campaign = campaign
        self._defined_at = defined_at
        self._active: _Active | None = None

    def write(
        self, asked: Impressions, answers: Sequence[Decision | None], new: Collection[bytes]
    ) -> list[str]:
        """For each answer, the fields to add to its record, or nothing if they cannot be known.

        `new` has the digests of the decisions that were made just now, all at one time.
        """
        count, lists = len(answers), asked.eligible_arms
        if len(new) == count and lists.count(None) == count and (first := answers[0]):
            at = first.shows[0].decided_at
            active = self._active_at(at)
            if first.shows[0].arm != NO_ARM:
                return [active.all(at), *repeat(active.usual, count - 1)]

        if not new and self._active:
            # They may be read again because the record that listed the ads was never published.
            self._active.list_again()
        fields = []
        for answer, digest, names, partition, offset in zip(
            answers, asked.digests, lists, asked.partitions, asked.offsets, strict=True
        ):
            field = ""
            if answer and (show := answer.shows[0]).arm != NO_ARM:
                at = show.decided_at
                if digest in new or at > self._defined_at:
                    if show.rival == NO_ARM:
                        field = self._active_at(at).all(at)
                    # Another impression with the same id may have listed other ads.
                    elif names and answer.offset == offset and answer.partition == partition:
                        field = self._active_at(at).among(names)
            fields.append(field)
        return fields

    def _active_at(self, at: int) -> _Active:
        active = self._active
        if not (active and active.since <= at < active.until):
            active = self._active = _Active(self._campaign, at)
        return active
