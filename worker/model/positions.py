"""How much each position is noticed, so that an ad is not judged by where it stood.

Better ads get the better slots, so raw rates by slot would overstate it. The worth of a position
comes only from one ad standing in different slots within one period, which the draws see to.
"""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from schemas.limits import MAX_SLOTS
from worker.core.table import DEPTHS, LATER_SLOTS, Floats, Pairs, Table
from worker.core.tally import Tally
from worker.model.pieces import converted, overview_of

# Before there is evidence, slot n is worth n to this power, with this variance in the logarithm.
_USUAL_POWER, _VARIANCE = -0.7, 0.4
_STEPS = 5
# Twenty numbers are known well enough from this many groups, if they are those with most events.
_MOST_GROUPS = 10_000
_LEAST_SPREAD, _NEAR_ZERO = 1e-3, 1e-9


class Positions(NamedTuple):
    worth: Floats
    variances: Floats
    """Of the logarithm of each worth. NaN where no click compares the position with another."""


def measure_positions(timeline: Table, more: Iterable[Table] = ()) -> Positions:
    """By a table's `slot`, where 0 is a lone ad. The best position that was used is worth 1.

    `more` has the rest of a timeline that is in pieces.
    """
    groups, is_used = np.zeros((2, 0, MAX_SLOTS + 1)), np.zeros(MAX_SLOTS + 1, bool)
    slots = 1
    for rows in filter(len, chain(timeline.pieces(), more)):
        is_used[rows["slot"][rows["shown"] != 0]] = True
        if "slot" in rows:
            slots = max(slots, int(rows["slot"].max()) + 1)
            groups = np.concatenate([groups, _telling_groups(rows)], axis=1)
            if groups.shape[1] > _MOST_GROUPS:
                groups = groups[:, groups[1].sum(axis=1).argsort(kind="stable")[-_MOST_GROUPS:]]
    if slots == 1:
        return Positions(np.ones(1), np.full(1, np.nan))
    (exposure, events), is_used = groups[:, :, :slots], is_used[:slots]
    # Newton's method on the conditional likelihood, in which each group's own rate drops out.
    logs = usual = _USUAL_POWER * np.log(np.maximum(np.arange(slots), 1))
    for _ in range(_STEPS):
        share = exposure * np.exp(logs)
        share /= share.sum(axis=1, keepdims=True)
        due = share * events.sum(axis=1, keepdims=True)
        information = np.diag(due.sum(axis=0) + 1 / _VARIANCE) - due.T @ share
        score = (events - due).sum(axis=0) - (logs - usual) / _VARIANCE
        logs = logs + np.linalg.solve(information, score).clip(-1, 1)
    best, covariance = np.where(is_used, logs, -np.inf).argmax(), np.linalg.inv(information)
    variances = np.diag(covariance) + covariance[best, best] - 2 * covariance[best]
    return Positions(np.exp(logs - logs[best]), np.where(due.any(axis=0), variances, np.nan))


def _telling_groups(rows: Table) -> Floats:
    """Exposure and events × groups × slots. A group is one ad on like traffic in one period."""
    alike = (rows["second"] * (rows["arm"].max() + 1) + rows["arm"]) * 2 + rows["restricted"]
    group, events = np.unique(alike, return_inverse=True)[1], rows["clicks"] + rows["converted"]
    has_events = np.bincount(group, events != 0) > 0
    kept, slots = has_events[group], MAX_SLOTS + 1
    cell = ((has_events.cumsum() - 1)[group] * slots + rows["slot"])[kept]
    found: Floats = np.array(
        [
            np.bincount(cell, each[kept], has_events.sum() * slots).reshape(-1, slots)
            for each in (rows.weighted_shows(), events)
        ]
    )
    return found[:, np.count_nonzero(found[0], axis=1) > 1]


def by_worth(table: Table, worth: Floats) -> Table:
    """With each show counted by its position's worth. The slots stay apart."""
    factor = worth[np.minimum(table["slot"], len(worth) - 1)]
    return table.scaled(factor, "shown", "extra_weight")


def in_one_position(tally: Tally, worth: Floats) -> Tally:
    """The folded tally with no slots, in which a show counts as much as its position is worth."""
    if "slot" not in (overview := overview_of(tally)):
        return tally
    at_top, slopes = _worth_by_depth(overview, worth, len(tally.arms))

    def weighed(pairs: Pairs) -> Pairs:
        arm, slot = pairs["arm"], pairs["slot"]
        each = np.where(slot < LATER_SLOTS, worth.take(slot, mode="clip"), at_top[arm])
        shown = each * pairs["shown"] + slopes[arm] * pairs["depth"]
        return pairs.replace(shown=shown).without("slot", "depth")

    return converted(tally, lambda rows: by_worth(rows, worth).without("slot"), weighed)


def _worth_by_depth(rows: Table, worth: Floats, arms: int) -> tuple[Floats, Floats]:
    """Per arm, a line through the worth of its later slots: the worth at depth 0, and the slope.

    It is fitted to the arm's own shows, so that its pairs add up to what its timeline has.
    """
    rows = rows.where(rows["slot"] >= LATER_SLOTS)
    depth, each = DEPTHS[rows["slot"]], worth.take(rows["slot"], mode="clip")
    shows = np.bincount(rows["arm"], rows["shown"], arms)
    mean_depth, mean_worth, square, product = (
        np.bincount(rows["arm"], rows["shown"] * x, arms) / np.where(shows > 0, shows, 1)
        for x in (depth, each, depth**2, depth * each)
    )
    # An ad that has stood in only one of these slots gets a flat line.
    slopes = (product - mean_depth * mean_worth) / np.maximum(square - mean_depth**2, _LEAST_SPREAD)
    # No slot is worth less than nothing.
    room_below, room_above = DEPTHS[-1] - mean_depth + _NEAR_ZERO, mean_depth + _NEAR_ZERO
    slopes = slopes.clip(-mean_worth / room_below, mean_worth / room_above)
    return mean_worth - slopes * mean_depth, slopes
