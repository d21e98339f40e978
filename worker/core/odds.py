"""A fit's chances for single draws. NumPy works out many at once, and common ones are kept."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from schemas.campaign import Campaign
from worker.core.chances import LOWEST_WEIGHT, Fit
from worker.core.context import Viewer
from worker.core.model import UNIT_WEIGHT, Proposal
from worker.core.plan import Plan
from worker.core.shares import at_least, min_shares
from worker.core.table import Mask

# A decision has two bytes for its weight.
_HIGHEST_WEIGHT = 60
# A worker may have thousands of campaigns, and each keeps at most so many rows and chances.
_MOST_KEPT_ROWS, _MOST_KEPT_CHANCES = 200, 10_000

_Question = tuple[Viewer, frozenset[str] | None, tuple[int, ...]]
"""The viewer, the eligible ads unless all are, and the columns that earlier slots have taken."""


class Odds(Struct, gc=False):
    """One row of some flat tables, with a column for each active arm."""

    probabilities: Any
    """In single precision, as a decision stores them, so that a repeated one equals the first."""
    running: Any
    """Their sums along the row, which end at 1 but for rounding."""
    weights: Any | None
    start: int
    end: int

    @property
    def row(self) -> Any:
        return self.probabilities[self.start : self.end]

    def probability(self, column: int) -> float:
        probability: float = self.probabilities[self.start + column]
        return probability

    def weight(self, column: int) -> int:
        """In thousandths."""
        if not self.weights:
            return UNIT_WEIGHT
        weight = self.weights[self.start + column]
        if not LOWEST_WEIGHT < weight < _HIGHEST_WEIGHT:
            weight = _HIGHEST_WEIGHT if weight > 1 else LOWEST_WEIGHT
        return int(UNIT_WEIGHT * weight)

    def draw(self, luck: float) -> int:
        """A column, from a number that is spread evenly from 0 to just under 1."""
        running, start, end = self.running, self.start, self.end
        return bisect_right(running, luck * running[end - 1], start, end) - start

    def draw_other(self, column: int, luck: float) -> int:
        """Among the other columns, or this one again if none has a chance."""
        above = self.running[self.start + column]
        below = self.running[self.start + column - 1] if column else 0.0
        point = luck * (below + (self.running[self.end - 1] - above))
        point = point if point < below else above + (point - below)
        other = bisect_right(self.running, point, self.start, self.end)
        return other - self.start if other < self.end else column


class OddsTable:
    """For one fit of a campaign as it runs at some time. Minimum shares are applied here."""

    def __init__(self, campaign: Campaign, fit: Fit) -> None:
        self.is_reusable = isinstance(fit, Plan)
        """Any other fit changes as it answers."""
        self._columns = {campaign.arms[arm]: column for column, arm in enumerate(campaign.active)}
        self._every_arm: Mask = np.ones(len(self._columns), bool)
        self._floors = floors if (floors := min_shares(campaign)).any() else None
        self._kept: dict[_Question, Odds] = {}
        self._fit, self._sees_viewers, self._room = fit, False, 0
        if isinstance(fit, Plan) and self._columns:
            room = min(_MOST_KEPT_ROWS, _MOST_KEPT_CHANCES // len(self._columns))
            viewers = fit.viewers(room)
            self._fit, self._sees_viewers = fit.for_campaign(campaign), viewers != [()]
            if viewers:
                usual: list[_Question] = [(viewer, None, ()) for viewer in viewers]
                self._kept, self._room = dict(zip(usual, self._work_out(usual), strict=True)), room

    def look_up(self, proposals: Sequence[Proposal]) -> list[Odds]:
        """For each one's next slot."""
        sees = self._sees_viewers
        questions = [(p.viewer if sees else (), p.eligible, p.taken) for p in proposals]
        if not self._room:
            return self._work_out(questions)
        try:
            return [self._kept[question] for question in questions]
        except KeyError:
            new = [question for question in dict.fromkeys(questions) if question not in self._kept]
        found = dict(zip(new, self._work_out(new), strict=True))
        if len(self._kept) + len(found) <= self._room:
            self._kept |= found
        return [found.get(question) or self._kept[question] for question in questions]

    def _work_out(self, questions: Sequence[_Question]) -> list[Odds]:
        eligible, arms = self._eligible(questions), len(self._columns)
        chances, weights = self._fit(eligible, [viewer for viewer, _, _ in questions])
        if self._floors is not None:
            chances = at_least(chances, self._floors * eligible)
        running = np.add.accumulate(chances, axis=-1)
        probabilities, sums = chances.astype(np.float32).ravel().data, running.ravel().data
        flat_weights = None if weights is None else weights.ravel().data
        starts = range(0, len(sums), arms) if chances.ndim == 2 else [0] * len(questions)
        return [Odds(probabilities, sums, flat_weights, start, start + arms) for start in starts]

    def _eligible(self, questions: Sequence[_Question]) -> Mask:
        if not [True for _, names, taken in questions if names or taken]:
            return self._every_arm
        every_arm, rows = self._every_arm.tobytes(), []
        for _, names, taken in questions:
            rows.append(row := bytearray(every_arm if names is None else len(every_arm)))
            for name in names or ():
                row[self._columns[name]] = True
            for column in taken:
                row[column] = False
        return np.frombuffer(b"".join(rows), bool).reshape(len(rows), -1)
