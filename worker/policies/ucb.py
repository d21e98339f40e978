"""UCB1, with the constant of the well-known tutorials.

Untried arms go first, in order. Then the highest mean + sqrt(1.5 · ln(n) / shown) wins, where n
is the number of this impression, and the first arm wins a tie. Each pick narrows its arm's bonus
at once: one score for a whole batch would send all of it to one arm.
"""

import math
from collections.abc import Sequence

import numpy as np

from worker.core.chances import Chances, Scope
from worker.core.context import Viewer
from worker.core.table import Mask
from worker.core.tally import Tally

_EXPLORATION = 1.5
# An untried arm outscores any other. Infinity would turn an ineligible arm's score into NaN.
_UNTRIED_WIDTH = 1e100


class Ucb:
    def __init__(self, tally: Tally, scope: Scope) -> None:
        (shown, clicks), active = tally.shown_and_clicks(), scope.active
        self._means = (clicks / np.maximum(shown, 1))[active]
        self._shown = shown[active].tolist()
        self._shown_of_paused = int(shown.sum()) - sum(self._shown)

    def __call__(self, eligible: Mask, viewers: Sequence[Viewer]) -> Chances:
        count = len(viewers)
        shown = self._shown
        tried = np.array(shown) > 0
        widths = np.where(tried, np.sqrt(_EXPLORATION / np.maximum(shown, 1)), _UNTRIED_WIDTH)
        means = np.broadcast_to(np.where(eligible, self._means, -np.inf), (count, len(shown)))
        arms = []
        for n, row in enumerate(means, start=sum(shown) + self._shown_of_paused + 1):
            arm = int((row + math.sqrt(math.log(max(n, 2))) * widths).argmax())
            shown[arm] += 1
            widths[arm] = math.sqrt(_EXPLORATION / shown[arm])
            arms.append(arm)
        return certainly(arms, len(shown))


def certainly(picks: list[int], arms: int) -> Chances:
    """A row of chances for each pick, in which that arm has them all."""
    chances = np.zeros((len(picks), arms))
    chances[range(len(picks)), picks] = 1
    return Chances(chances)
