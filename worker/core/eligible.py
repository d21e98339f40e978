"""Which ads a decision was drawn among, as its record says it.

An ad is given by its number, which is its index in the campaign's `arms` and never changes. Redis
stores none of this with a decision, so it is worked out as the record is written.
"""

import math
from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from schemas.campaign import Campaign
from schemas.flights import unchanged_around
from worker.core.model import NO_ARM, Decision, Impression

# Active ads that take more characters than this are listed once a second, and otherwise given by
# a key. Hundreds of paused ads would make each record many times as long.
_LONGEST_REPEATED = 48
_LISTED_EVERY_MS = 1000
_KEY_BYTES = 8
# For fewer ads, looking for ranges costs more than it can save.
_FEWEST_FOR_RANGES = 64


def as_ranges(numbers: Iterable[int]) -> str:
    """Such as `0-4,7`."""
    listed = np.fromiter(numbers, np.intp)
    edges = np.flatnonzero(np.diff(np.bincount(listed) > 0, prepend=False, append=False)).tolist()
    runs = zip(edges[::2], edges[1::2], strict=True)
    return ",".join([f"{a}-{end - 1}" if end - a > 1 else str(a) for a, end in runs])


def read_ranges(text: str) -> list[int]:
    """In rising order, each once."""
    numbers: set[int] = set()
    for part in text.split(","):
        first, _, last = part.partition("-")
        numbers.update(range(int(first), int(last or first) + 1))
    return sorted(numbers)


def _as_field(ranges: str) -> bytes:
    return f',"eligible":"{ranges}"'.encode() if ranges else b""


class _Active:
    """The ads that run from one start or end of a flight to the next."""

    def __init__(self, campaign: Campaign, at: int) -> None:
        self.since, self.until = unchanged_around(campaign.flights.values(), at)
        self._numbers = {campaign.arms[number]: number for number in campaign.at(at).active}
        self._digits = {arm: str(number) for arm, number in self._numbers.items()}
        ranges = as_ranges(self._numbers.values())
        self.all = self.listed = _as_field(ranges)
        """The fields for a draw among them all: as most records have them, and with the list."""
        if len(ranges) > _LONGEST_REPEATED:
            key = blake2b(ranges.encode(), digest_size=_KEY_BYTES).hexdigest()
            self.all = f',"eligible_key":"{key}"'.encode()
            self.listed += self.all
        self.listed_at, self.is_relisted = -math.inf, False

    def among(self, names: list[str]) -> bytes:
        if len(names) < _FEWEST_FOR_RANGES:
            ranges = ",".join(filter(None, map(self._digits.get, names)))
        else:
            ranges = as_ranges(map(self._numbers.__getitem__, self._numbers.keys() & names))
        return _as_field(ranges)


class EligibleWriter:
    """For one definition of a campaign, which came into force at `defined_at`."""

    def __init__(self, campaign: Campaign, defined_at: float = math.inf) -> None:
        self._campaign = campaign
        self._defined_at = defined_at
        self._active: _Active | None = None

    def fields(self, impression: Impression, decision: Decision, is_new: bool) -> bytes:
        """To add to its record, or nothing if they cannot be known.

        `is_new` says that the decision was made just now, for this record or an earlier one.
        """
        show, at = decision.shows[0], decision.shows[0].decided_at
        if show.arm == NO_ARM or not (is_new or at > self._defined_at):
            return b""
        active = self._active
        if not (active and active.since <= at < active.until):
            active = self._active = _Active(self._campaign, at)
        if decision.offset != impression.offset or decision.partition != impression.partition:
            # With a rival, the first impression with this id had a list, which is not kept.
            if show.rival != NO_ARM:
                return b""
        elif impression.eligible_arms is not None:
            return active.among(impression.eligible_arms)
        if active.listed is active.all:
            return active.all
        # Decisions may be read again because the list was never published.
        if abs(at - active.listed_at) >= _LISTED_EVERY_MS or not (is_new or active.is_relisted):
            active.listed_at, active.is_relisted = at, not is_new
            return active.listed
        return active.all
