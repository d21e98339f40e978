"""Which shows are old enough to judge.

An ad whose clicks are slow looks just like a bad one, until its clicks have been seen to stop.
"""

import numpy as np

from worker.core.delays import DELAY_EDGES
from worker.core.periods import period_lengths
from worker.core.table import Ints, Table
from worker.core.tally import Tally

# If clicks can take up to a time T, all of n clicks come within T / 100^(1/n) once in 100 tries.
_ODDS_AGAINST_SLOWER = 100.0


def horizon_seconds(tally: Tally, active: Ints, window_ms: int) -> float:
    """How long the slowest ad's clicks may take. Delays under a second count as none.

    In a view of another goal, the delays and the window are those of conversions.
    """
    # With fewer than two ads running, the verdicts are about the past.
    running_clicks = tally.shown_and_clicks()[1][active if len(active) > 1 else slice(None)]
    if np.count_nonzero(running_clicks) < min(len(running_clicks), 2):
        return window_ms / 1000
    arrived = tally.delays_by_arm.clip(0).cumsum(axis=1)
    clicks = arrived[:, -1]
    # An ad's slowest clicks are not awaited: one, or half the standard error of its count.
    awaited = clicks - np.maximum(np.sqrt(clicks) // 2, 1)
    if np.count_nonzero(running_clicks > 1) < 2:
        # A lone click is then all that tells of the second ad.
        awaited = np.maximum(awaited, clicks > 0)
    last_bin = (arrived >= awaited[:, None]).argmax(axis=1)
    longest = np.where(last_bin > 0, DELAY_EDGES[last_bin + 1], 0)
    margin = _ODDS_AGAINST_SLOWER ** (1 / np.maximum(awaited, 1))
    return min(float((longest * margin).max()), window_ms / 1000)


def old_enough(tally: Tally, horizon: float) -> Table:
    """The periods of a folded tally whose clicks are all in."""
    starts = tally.timeline["second"]
    due = starts + period_lengths(starts, tally.folded_at) + horizon if horizon else starts
    return tally.timeline.where(due <= tally.read_to / 1000)
