"""What some records add to a tally."""

import math
from collections import defaultdict
from collections.abc import Mapping
from itertools import zip_longest

import numpy as np
from msgspec.structs import replace

from worker.core.delays import Delays
from worker.core.duels import THE_FIELD, is_kept_apart, points_for
from worker.core.model import NO_ARM, UNIT_WEIGHT, Show
from worker.core.table import COUNTED, LOG_UNIT, Ints, Pairs, Table

_SHOWN, _CLICKS, _CONVERSIONS, _REVENUE, _CONVERTED, _PAID, _LOG_REVENUE = range(len(COUNTED))
_EXTRA_WEIGHT, _WINS, _LOSSES = range(len(COUNTED), len(Table.MEASURES))


class Changes:
    """What to add to a tally."""

    def __init__(self) -> None:
        self.cells: dict[tuple[int, ...], int] = defaultdict(int)
        """By the index of a measure, and the value of each dimension."""
        self.viewers: dict[tuple[int, ...], int] = defaultdict(int)
        """By a kind of `Pairs`, an arm, and each value of a show's context."""
        self.counts: dict[tuple[str, str], int] = defaultdict(int)
        """By the name of a histogram, and its label."""

    def add_shows(self, show: Show, amount: int = 1) -> None:
        self._add(show, _SHOWN, amount)
        if show.weight != UNIT_WEIGHT:
            self.cells[_cell(show, _EXTRA_WEIGHT)] += amount * (show.weight - UNIT_WEIGHT)

    def add_clicks(self, show: Show, amount: int = 1) -> None:
        self._add(show, _CLICKS, amount)
        if show.rival != NO_ARM:
            self._add_duel(show, amount)

    def add_basket(self, show: Show, orders: int, revenue: int, amount: int = 1) -> None:
        """All the orders of one show."""
        # Within one class of size, neither the revenue nor the orders differ by a factor of two.
        basket = 64 * (orders.bit_length() - 1) + revenue.bit_length() + 1
        measures = {_CONVERTED: 1, _CONVERSIONS: orders}
        if revenue:
            logarithm = round(LOG_UNIT * math.log(revenue))
            measures |= {_REVENUE: revenue, _PAID: 1, _LOG_REVENUE: logarithm}
        for measure, each in measures.items():
            self._add(show, measure, amount * each, basket)
        self._add_duel(show, amount, basket)

    def _add(self, show: Show, measure: int, amount: int, basket: int = 0) -> None:
        self.cells[_cell(show, measure, basket)] += amount
        if show.context:
            if show.slot or show.conversion_window:
                measure += Pairs.kind(show.slot, show.conversion_window > 0)
            self.viewers[measure, show.arm, *show.context] += amount

    def _add_duel(self, show: Show, amount: int, basket: int = 0) -> None:
        if not (points := amount * points_for(show)):
            return
        if is_kept_apart(show.arm, show.rival):
            self.cells[_cell(show, _WINS, basket, show.rival + 1)] += points
        else:
            self.cells[_cell(show, _WINS, basket)] += points
            self.cells[_cell(replace(show, arm=show.rival), _LOSSES, basket)] += points

    def add_outcome(self, outcome: str, amount: int = 1) -> None:
        self.counts["outcome", outcome] += amount

    def add_delay(self, arm: int, bin_: int, amount: int = 1, histogram: Delays = "delay") -> None:
        self.counts[histogram, f"{bin_}/{arm}"] += amount

    def add(self, other: "Changes", times: int = 1) -> None:
        for cell, amount in other.cells.items():
            self.cells[cell] += times * amount
        for viewer, amount in other.viewers.items():
            self.viewers[viewer] += times * amount
        for count, amount in other.counts.items():
            self.counts[count] += times * amount


def _cell(show: Show, measure: int, basket: int = 0, rival: int = THE_FIELD) -> tuple[int, ...]:
    return (
        measure,
        show.decided_at // 1000,
        show.arm,
        show.holdout,
        show.rival != NO_ARM,
        rival,
        show.lineup,
        show.slot,
        show.conversion_window > 0,
        show.cohort,
        basket,
    )


def viewer_rows(viewers: Mapping[tuple[int, ...], int]) -> Ints:
    """From `Changes.viewers` to the rows that `Pairs.of_viewers` takes."""
    kinds, *rest = zip_longest(*viewers, fillvalue=0)
    return np.array([kinds, tuple(viewers.values()), *rest], np.int64).T
