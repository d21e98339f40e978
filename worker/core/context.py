"""What is known of a viewer: the segment, and each attribute that the campaign declares.

An attribute may have any number of values, but the tally has rows for pairs of them. So a value is
counted as unknown until it has earned a place by its traffic.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from schemas.campaign import SEGMENT, Context
from schemas.values import as_number, as_words, format_number

Viewer = tuple[str | None, ...]
"""A label for each of the campaign's attributes, or None where it is unknown."""
Value = tuple[str, str]
"""An attribute, and one of its labels."""

# An attribute's first places are free. After those, the price doubles with every few places, so
# that junk cannot take them all, and a value with real traffic can always afford one.
_FREE_PLACES, _PLACES_PER_DOUBLING = 16, 8
# The price also rises as the campaign nears this many rows of pairs, to 2^24 impressions.
_MOST_PAIRS, _DOUBLINGS_AT_THE_LIMIT = 2_000_000, 24
_MOST_WAITING = 4096


class Attributes:
    """Those of one version of a campaign. The segment is always the first."""

    def __init__(self, declared: Context) -> None:
        self.names = (SEGMENT, *declared)
        self.bins = {name: _bins(kind) for name, kind in declared.items() if kind != "category"}
        """The labels of each numeric attribute, from low to high."""
        self._readers: list[tuple[str, Callable[[Iterable[Any]], list[str | None]]]] = [
            (name, as_words if kind == "category" else partial(_bins_of, kind, self.bins[name]))
            for name, kind in declared.items()
        ]

    def viewers(
        self, segments: Sequence[str | None], contexts: Sequence[Mapping[str, Any] | None]
    ) -> list[Viewer]:
        if not self._readers:
            return list(zip(segments)) if any(segments) else [(None,)] * len(segments)
        given = [context or {} for context in contexts]
        labels = (read([each.get(name) for each in given]) for name, read in self._readers)
        return list(zip(segments, *labels, strict=True))


def _bins(edges: Sequence[float]) -> list[str]:
    words = list(map(format_number, edges))
    return [f"under {words[0]}", *map(" to ".join, pairwise(words)), f"{words[-1]} or more"]


def _bins_of(edges: Sequence[float], labels: list[str], values: Iterable[Any]) -> list[str | None]:
    return [None if n is None else labels[bisect_right(edges, n)] for n in map(as_number, values)]


class Values:
    """The values that have a place, numbered from 1 as they earned it. It is never changed."""

    def __init__(self, names: Iterable[Value] = ()) -> None:
        self.names = list(names)
        self.numbers = {value: number for number, value in enumerate(self.names, start=1)}
        self._labels: dict[str, dict[str | None, int]] = {}
        for (attribute, label), number in self.numbers.items():
            self._labels.setdefault(attribute, {})[label] = number

    def of(self, attribute: str) -> Mapping[str | None, int]:
        """The number of each of its labels that has a place."""
        return self._labels.get(attribute, {})

    def plus(self, value: Value) -> "Values":
        return Values([*self.names, value])

    def price(self, attribute: str, arms: int) -> float:
        """How many impressions a new value of this attribute needs for a place."""
        fullness = arms * len(self.names) ** 2 / 2 / _MOST_PAIRS
        if fullness >= 1:
            return math.inf
        own = (len(self.of(attribute)) + 1 - _FREE_PLACES) / _PLACES_PER_DOUBLING
        return max(math.ceil(2**own), math.floor(2 ** (_DOUBLINGS_AT_THE_LIMIT * fullness)))


class Waiting:
    """How often this process has met each value that has no place. Rare ones are forgotten."""

    def __init__(self) -> None:
        self.counts: dict[Value, int] = {}

    def note(self, counts: Mapping[Value, int]) -> None:
        for value, count in counts.items():
            self.counts[value] = self.counts.get(value, 0) + count
        # As in Misra and Gries's count of frequent items, all lose one until enough are gone.
        while len(self.counts) > _MOST_WAITING:
            least = min(self.counts.values())
            self.counts = {value: n - least for value, n in self.counts.items() if n > least}
