"""Pairs of attributes that matter together, in a way that neither explains alone."""

from itertools import combinations

import numpy as np

from worker.core.table import Floats
from worker.model.levels import Factor, Levels

Cross = tuple[Factor, Factor]

_MOST_CELLS, _MOST_CROSSES = 80, 3
# In standard deviations. It is high because every pair is tested, again and again.
_PROOF = 4.0
# The test is most sensitive to cells that differ by about this variance of the log rate.
_VARIANCE_SOUGHT = 0.1
_ROUNDS = 5
_NEAR_ZERO = 1e-9


def find_crosses(levels: Levels) -> list[tuple[str, str]]:
    """The names of the clearest pairs."""
    scores = {
        (one.name, other.name): _score(
            *(t[:, one.span, other.span] for t in (levels.shows, levels.clicks))
        )
        for one, other in combinations(levels.factors, 2)
        if one.size * other.size <= _MOST_CELLS
    }
    proven = [pair for pair, score in scores.items() if score > _PROOF]
    return that_fit(sorted(proven, key=scores.__getitem__, reverse=True), levels)[:_MOST_CROSSES]


def that_fit(crosses: list[tuple[str, str]], levels: Levels) -> list[tuple[str, str]]:
    """Those whose attributes have levels, as far as there is room for their cells."""
    sizes = {factor.name: factor.size for factor in levels.factors}
    found, room = [], levels.room - levels.count
    for one, other in crosses:
        if 0 < (cells := sizes.get(one, 0) * sizes.get(other, 0)) <= room:
            found.append((one, other))
            room -= cells
    return found


def _score(shows: Floats, clicks: Floats) -> float:
    """A score test of whether each ad's cells vary around its row × column effects."""
    # Where clicks stand for revenue, a cell of small baskets can come to less than none.
    clicks = clicks.clip(0)
    rows, columns = (clicks.sum(axis=axis, keepdims=True) + _NEAR_ZERO for axis in (2, 1))
    due = shows + _NEAR_ZERO
    for _ in range(_ROUNDS):
        due = due * rows / due.sum(axis=2, keepdims=True)
        due = due * columns / due.sum(axis=1, keepdims=True)
    # A cell that has most of its row or column is fitted closely, and so varies less.
    variance = due * ((1 - due / rows) * (1 - due / columns)).clip(0)
    weights = 1 / (1 + _VARIANCE_SOUGHT * due) ** 2
    excess = (weights * ((clicks - due) ** 2 - variance)).sum()
    return float(excess / np.sqrt((weights**2 * variance * (2 * due + 1)).sum() + 1))


def with_cells(
    shows: Floats, clicks: Floats, levels: Levels, cross: Cross
) -> tuple[Floats, Floats]:
    """The sums of a regression, with a further level for each cell of the cross.

    `shows` is arms × levels × levels, and `clicks` is arms × levels. The tally does not count a
    cell with a third attribute, so that is estimated from the cell's own two levels.
    """
    one, other = (np.arange(factor.span.start, factor.span.stop) for factor in cross)
    both = np.append(one, other)
    members = np.hstack(
        [np.eye(len(one)).repeat(len(other), axis=0), np.tile(np.eye(len(other)), (len(one), 1))]
    )
    cell_shows, cell_clicks = (
        table[:, cross[0].span, cross[1].span].reshape(len(shows), -1)
        for table in (levels.shows, levels.clicks)
    )
    # The levels of each attribute add up to the same, so the equations need a nudge to be solved.
    nudge = (1e-8 * levels.arm_shows + 1e-6)[:, None, None] * np.eye(len(both))
    slopes = np.linalg.solve(shows[:, both[:, None], both] + nudge, shows[:, both])
    with_others = cell_shows[:, :, None] * (members @ slopes)
    with_itself = cell_shows[:, :, None] * np.eye(len(members))
    joined = np.block([[shows, with_others.swapaxes(1, 2)], [with_others, with_itself]])
    return joined, np.hstack([clicks, cell_clicks])
