"""A tally's timeline, as the arrays that the model reads.

Exposure is shows, each counted by its weight and by the share of its clicks that should be in.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from worker.core.duels import THE_FIELD, UNIT_POINTS
from worker.core.periods import period_lengths
from worker.core.table import Column, Floats, Ints, Mask, Table
from worker.core.tally import Tally
from worker.model.delay import share_arrived

# Neighbouring periods are merged until they expect about this many clicks.
_CLICKS_PER_PERIOD = 12
# With a thousand ads or more they are merged further, to keep periods × arms near this.
_MOST_CELLS = 140_000
# Even instant clicks on a one-second period keep arriving until this long after it starts.
_SETTLING_SECONDS = 2
# Paused ads still tell of the tide, of audiences and of the typical rate. This many tell enough.
_MOST_PAUSED = 32


class Duels(NamedTuple):
    """An entry for each period and pair of arms. The field is the column after the last arm."""

    period: Ints
    winner: Ints
    loser: Ints
    points: Floats

    def where(self, mask: Mask) -> "Duels":
        return Duels(self.period[mask], self.winner[mask], self.loser[mask], self.points[mask])


@dataclass(frozen=True)
class Evidence:
    """Arrays are periods × arms, oldest first."""

    starts: Floats
    ends: Floats
    settled: int
    """How many of the periods are old enough for instant clicks to have arrived."""
    exposure: Floats
    clicks: Floats
    open_exposure: Floats
    """Strata × arms, of the impressions for which every active ad was eligible.

    A stratum is one line-up of active ads in one period. An old period spans days and nights, and
    an ad that is paused at night must not be compared with what the others got then.
    """
    open_clicks: Floats
    strata: Ints
    """The period of each stratum, in order. Every period has at least one."""
    duels: Duels
    """What the other impressions say."""
    pending: Floats
    """Per arm, the exposure that its shows have yet to give, as their clicks arrive."""

    @classmethod
    def of(cls, tally: Tally, arms: Ints) -> Self:
        """The tally must be folded. `arms` are the numbers of the arms that get a column."""
        rows, column = tally.timeline, np.full(len(tally.arms), -1)
        column[arms] = np.arange(len(arms))
        rows = _about(rows, column >= 0)
        starts, sizes = rows.periods()
        period, arm = np.arange(len(starts)).repeat(sizes), column[rows["arm"]]
        lengths, since_start = (
            period_lengths(starts, tally.folded_at),
            tally.read_to / 1000 - starts,
        )
        ages = np.where(since_start < 0, -1, np.maximum(since_start - lengths / 2, 0))

        def table(period: Ints, length: int, values: Floats) -> Floats:
            sums = np.bincount(period * len(arms) + arm, values, length * len(arms))
            return sums.astype(float, copy=False).reshape(length, len(arms))

        weights = rows.weighted_shows()
        delays = tally.delays_by_arm[arms].clip(0)
        arrived = share_arrived(delays, ages, table(period, len(starts), weights))
        exposure, clicks = weights * arrived[period, arm], rows["clicks"].astype(float)
        # A show whose click has arrived counts in full, however young it is.
        exposure = np.maximum(exposure, np.minimum(clicks, weights))

        due = np.bincount(period, exposure) * (clicks.sum() + 1) / (exposure.sum() + 1)
        is_settled = since_start >= _SETTLING_SECONDS
        is_first = _first_of_merged(due, is_settled, most=max(_MOST_CELLS // len(arms), 1))
        merged, count = (is_first.cumsum() - 1)[period], int(is_first.sum())
        is_open, (stratum, strata, _) = rows["restricted"] == 0, rows.strata(merged)
        return cls(
            starts[is_first].astype(float),
            (starts + lengths)[np.roll(is_first, -1)].astype(float),
            int(is_settled[is_first].sum()),
            table(merged, count, exposure),
            table(merged, count, clicks),
            table(stratum, len(strata), exposure * is_open),
            table(stratum, len(strata), clicks * is_open),
            strata,
            _duels(rows, column, arrived, period, merged),
            np.bincount(arm, weights - exposure, len(arms)).astype(float),
        )

    def by_period(self, values: Floats) -> Floats:
        """From strata × arms to periods × arms."""
        if len(self.strata) == len(self.starts):
            return values
        return np.add.reduceat(values, self.strata.searchsorted(np.arange(len(self.starts))))

    def without(self, arm: int, before: int) -> Self:
        """With no evidence about this arm from before this period."""
        kept = np.ones(self.clicks.shape)
        kept[:before, arm] = 0
        period, winner, loser, _ = self.duels
        return replace(
            self,
            exposure=self.exposure * kept,
            clicks=self.clicks * kept,
            open_exposure=self.open_exposure * kept[self.strata],
            open_clicks=self.open_clicks * kept[self.strata],
            duels=self.duels.where((period >= before) | ((winner != arm) & (loser != arm))),
        )


def modelled_arms(tally: Tally, active: Ints) -> Ints:
    """In order: the active arms, and the paused ones that were shown last. None is removed."""
    if len(kept := tally.kept) <= len(active) + _MOST_PAUSED:
        return kept
    # Never is earlier than second 0, at which a simulated campaign begins.
    last_shown = np.full(len(tally.arms), -1, np.int64)
    np.maximum.at(last_shown, tally.timeline["arm"], tally.timeline["second"])
    last_shown[active] = np.iinfo(np.int64).max
    return np.sort(kept[last_shown[kept].argsort(kind="stable")[-len(active) - _MOST_PAUSED :]])


def _about(rows: Table, is_modelled: Mask) -> Table:
    if is_modelled.all():
        return rows
    return rows.where(is_modelled[rows["arm"]] & np.append(True, is_modelled)[rows["rival"]])


def _first_of_merged(due: Floats, is_settled: Mask, most: int) -> Mask:
    """Which periods begin a merged one. Those that are not settled stay apart from the rest."""
    group = (due[::-1].cumsum()[::-1] - due) // _CLICKS_PER_PERIOD + is_settled
    is_first = _firsts(group)
    if (count := int(is_first.sum())) > most:
        is_first = _firsts(2 * (is_first.cumsum() * most // count) - is_settled)
    return is_first


def _firsts(group: Column) -> Mask:
    is_first = np.ones(len(group), bool)
    is_first[1:] = group[1:] != group[:-1]
    return is_first


def _duels(rows: Table, column: Ints, arrived: Floats, period: Ints, merged: Ints) -> Duels:
    field = arrived.shape[1]
    [won], [lost] = rows["wins"].nonzero(), rows["losses"].nonzero()
    both = np.concatenate([won, lost])
    if not len(both):
        return Duels(both, both, both, np.zeros(0))
    rivals = rows["rival"][won]
    winner = np.append(column[rows["arm"][won]], np.full(len(lost), field))
    loser = np.append(
        np.where(rivals == THE_FIELD, field, column[rivals - 1]), column[rows["arm"][lost]]
    )
    points = np.append(rows["wins"][won], rows["losses"][lost]) / UNIT_POINTS
    # If the loser's clicks are slower, the winner keeps only the points that it would have by now
    # at that pace.
    arrived = np.column_stack([arrived, arrived.mean(axis=1)]) + 1e-9
    points *= np.minimum(arrived[period[both], loser] / arrived[period[both], winner], 1)
    return Duels(merged[both], winner, loser, points)
