"""What is known of a viewer: the segment, and each attribute that the campaign declares.

An attribute may have any number of values, but the tally has rows for pairs of them. So a value is
counted as unknown until it has been seen often enough to get counters of its own.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any

from schemas.campaign import SEGMENT, Context
from schemas.printing import format_number
from schemas.values import as_number, as_word

Value = tuple[str, str]
"""An attribute, and one of its labels."""
Viewer = tuple[Value, ...]
"""The values that are known, in the order of the campaign's attributes."""

# An attribute's first values are counted at once. Then the impressions that one needs double with
# every few, so that junk cannot fill the tally, and a value with real traffic always gets in.
_FREE_VALUES, _VALUES_PER_DOUBLING = 16, 8
# They also rise as the campaign nears this many rows of pairs, to 2^24 impressions.
_MOST_PAIRS, _DOUBLINGS_AT_THE_LIMIT = 2_000_000, 24
_MOST_WAITING = 4096


class Attributes:
    """Those of one version of a campaign. The segment is always the first."""

    def __init__(self, declared: Context) -> None:
        self.names = (SEGMENT, *declared)
        self.bins = {name: _bins(kind) for name, kind in declared.items() if kind != "category"}
        """The labels of each numeric attribute, from low to high."""
        self._readers: list[tuple[str, Callable[[Any], str | None]]] = [
            (name, as_word if kind == "category" else partial(_bin_of, kind, self.bins[name]))
            for name, kind in declared.items()
        ]

    def viewer(self, segment: str | None, context: Mapping[str, Any] | None) -> Viewer:
        viewer = [(SEGMENT, segment)] if segment else []
        if context:
            for name, read in self._readers:
                if label := read(context.get(name)):
                    viewer.append((name, label))
        return tuple(viewer)


def _bins(edges: Sequence[float]) -> list[str]:
    words = list(map(format_number, edges))
    return [f"under {words[0]}", *map(" to ".join, pairwise(words)), f"{words[-1]} or more"]


def _bin_of(edges: Sequence[float], labels: list[str], value: Any) -> str | None:
    number = as_number(value)
    return None if number is None else labels[bisect_right(edges, number)]


class Values:
    """The values that have counters, numbered from 1 as they got them. It is never changed."""

    def __init__(self, names: Iterable[Value] = ()) -> None:
        self.names = list(names)
        self.by_number = dict(enumerate(self.names, start=1))
        self.numbers = {value: number for number, value in self.by_number.items()}
        self._labels: dict[str, dict[str | None, int]] = {}
        for (attribute, label), number in self.numbers.items():
            self._labels.setdefault(attribute, {})[label] = number

    def of(self, attribute: str) -> Mapping[str | None, int]:
        """The number of each of its labels that has counters."""
        return self._labels.get(attribute, {})

    def has_all(self, viewers: Iterable[Viewer]) -> bool:
        return all(map(self.numbers.__contains__, chain.from_iterable(viewers)))

    def numbered(self, viewer: Viewer) -> tuple[int, ...]:
        """The viewer's values that have counters, in rising order."""
        return tuple(sorted(filter(None, map(self.numbers.get, viewer))))

    def plus(self, value: Value) -> "Values":
        return Values([*self.names, value])

    def impressions_needed(self, attribute: str, arms: int) -> float:
        """How many impressions a new value of this attribute needs to get counters."""
        fullness = arms * len(self.names) ** 2 / 2 / _MOST_PAIRS
        if fullness >= 1:
            return math.inf
        own = (len(self.of(attribute)) + 1 - _FREE_VALUES) / _VALUES_PER_DOUBLING
        return max(math.ceil(2**own), math.floor(2 ** (_DOUBLINGS_AT_THE_LIMIT * fullness)))


class Waiting:
    """How often this process has met each value that has no counters. Rare ones are forgotten."""

    def __init__(self) -> None:
        self.counts: dict[Value, int] = {}

    def note(self, counts: Mapping[Value, int]) -> None:
        for value, count in counts.items():
            self.counts[value] = self.counts.get(value, 0) + count
        # As in Misra and Gries's count of frequent items, all lose one until enough are gone.
        while len(self.counts) > _MOST_WAITING:
            least = min(self.counts.values())
            self.counts = {value: n - least for value, n in self.counts.items() if n > least}
