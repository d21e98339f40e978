"""A tally's pairs of values, as the sums that a regression reads.

A level is a value with enough traffic to learn from, or the rest of its attribute: the values that
are rare, and the viewers for whom it is unknown. So each viewer has one level of each attribute.
"""

import math
from typing import NamedTuple

import numpy as np

from worker.core.context import Attributes
from worker.core.model import UNIT_WEIGHT
from worker.core.table import Floats, Ints, Mask, Pairs
from worker.core.tally import Tally
from worker.model.pieces import whole_pairs

# A value is told apart once it should have had this many clicks. A fit's time goes by the cube of
# the levels, so only the busiest are.
_FEWEST_CLICKS, _MOST_VALUES = 2, 160
# With hundreds of ads there are fewer, so that arms × levels × levels stays under this.
_MOST_SUMS = 2_500_000
# A fit in use keeps 256 bytes for each arm and level, and a worker has one for every campaign.
_MOST_EFFECTS = 40_000


class Factor(NamedTuple):
    """An attribute that has more than one level."""

    name: str
    labels: list[str]
    """Of its levels, apart from the last, which is the rest."""
    first: int

    @property
    def size(self) -> int:
        return len(self.labels) + 1

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + self.size)


class Levels:
    """`shows` and `clicks` are arms × levels × levels, of the viewers who had both levels."""

    def __init__(self, tally: Tally, arms: Ints, attributes: Attributes) -> None:
        column = np.full(len(tally.arms), -1)
        column[arms] = np.arange(len(arms))
        rows = tally.timeline
        self.arm_shows, self.arm_clicks, extra_weights = (
            np.bincount(rows["arm"], rows[measure], len(tally.arms))[arms].astype(float)
            for measure in ("shown", "clicks", "extra_weight")
        )
        self.mean_weights = 1 + extra_weights / UNIT_WEIGHT / np.maximum(self.arm_shows, 1)
        self.room = min(math.isqrt(_MOST_SUMS // len(arms)), _MOST_EFFECTS // len(arms))
        """The most levels that there may be, together with the cells of crosses."""
        everywhere, traffic = _traffic(tally, column >= 0)
        self.factors = _factors(tally, attributes, everywhere, self.room)
        self.count = sum(factor.size for factor in self.factors)
        level = np.full(len(tally.values.names) + 1, -1)
        for factor in self.factors:
            numbers = [tally.values.numbers[factor.name, label] for label in factor.labels]
            level[numbers] = range(factor.first, factor.first + len(numbers))
        self.shows: Floats = np.zeros((len(arms), self.count, self.count))
        self.clicks: Floats = np.zeros_like(self.shows)
        for pairs in whole_pairs(tally):
            self._add(pairs, column[pairs["arm"]], level[pairs["value"]], level[pairs["other"]])
        self._fill_rests(self.shows, self.arm_shows)
        self._fill_rests(self.clicks, self.arm_clicks)
        self.shares: Floats = np.einsum("aii->ai", self.shows).sum(axis=0)
        """Each level's share of the viewers that are still to come."""
        # Shows in bins that are no longer declared lie in the rest, but no viewer will join them.
        for factor in self.factors:
            retired = traffic[_retired_bins(tally, attributes, factor.name)].sum()
            self.shares[factor.span.stop - 1] -= retired
            self.shares[factor.span] /= self.arm_shows.sum() - retired

    def _add(self, pairs: Pairs, arm: Ints, one: Ints, other: Ints) -> None:
        """The arrays give each row's column and levels, or -1 where it has none."""
        kept = (arm >= 0) & (one >= 0) & (other >= 0)
        for rows, row, column in ((kept, one, other), (kept & (one != other), other, one)):
            cells = ((arm * self.count + row) * self.count + column)[rows]
            np.add.at(self.shows.ravel(), cells, pairs["shown"][rows].astype(float))
            np.add.at(self.clicks.ravel(), cells, pairs["clicks"][rows].astype(float))

    def _fill_rests(self, both: Floats, totals: Floats) -> None:
        """The rest of an attribute has whatever its other levels leave."""
        each = np.einsum("aii->ai", both).copy()
        rests = [factor.span.stop - 1 for factor in self.factors]
        firsts = [factor.first for factor in self.factors]
        if rests:
            both[:, rests] = each[:, None] - np.add.reduceat(both, firsts, axis=1)
            each[:, rests] = totals[:, None] - np.add.reduceat(each, firsts, axis=1)
            both[:, :, rests] = each[:, :, None] - np.add.reduceat(both, firsts, axis=2)


def _traffic(tally: Tally, is_modelled: Mask) -> Floats:
    """Each value's shows: of all arms, and of those that are modelled."""
    traffic = np.zeros((2, len(tally.values.names) + 1))
    for pairs in whole_pairs(tally):
        own = pairs.where(pairs["value"] == pairs["other"])
        for sums, shown in zip(traffic, (own["shown"], own["shown"] * is_modelled[own["arm"]])):  # noqa: B905
            sums += np.bincount(own["value"], shown, len(sums))
    return traffic


def _retired_bins(tally: Tally, attributes: Attributes, name: str) -> list[int]:
    """The numbers of the values that an attribute had under other edges."""
    if not (bins := attributes.bins.get(name)):
        return []
    return [number for label, number in tally.values.of(name).items() if label not in bins]


def _factors(tally: Tally, attributes: Attributes, traffic: Floats, room: int) -> list[Factor]:
    shows, clicks = (float(tally.timeline[measure].sum()) for measure in ("shown", "clicks"))
    enough = np.flatnonzero((traffic * clicks > _FEWEST_CLICKS * shows) & (traffic < shows))
    labels: dict[str, list[str]] = {name: [] for name in attributes.names}
    values = 0
    for number in enough[np.argsort(-traffic[enough], kind="stable")].tolist():
        name, label = tally.values.names[number - 1]
        if name in labels and label in attributes.bins.get(name, [label]):
            # An attribute's first value brings the level for the rest along.
            needed = 1 if labels[name] else 2
            if needed <= room and values < _MOST_VALUES:
                labels[name].append(label)
                room, values = room - needed, values + 1
    factors, first = [], 0
    for name, found in labels.items():
        if found:
            in_order = sorted(
                found, key=attributes.bins[name].index if name in attributes.bins else None
            )
            factors.append(Factor(name, in_order, first))
            first += len(found) + 1
    return factors
