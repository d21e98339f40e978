"""KL-UCB (Garivier and Cappé, 2011).

An arm's score is the highest rate q with shown · KL(mean, q) ≤ ln(n), where n is the number of
the batch's first impression. The bound shrinks with the mean, which suits low click rates. As in
`ucb`, untried arms go first and each pick narrows its arm's bound.
"""

import math
from collections.abc import Sequence

import numpy as np

from worker.core.chances import Chances, Scope
from worker.core.context import Viewer
from worker.core.table import Mask
from worker.core.tally import Tally
from worker.policies.ucb import certainly

_ALMOST_ONE = 1 - 1e-12
# Above any rate, so that an untried arm goes first.
_UNTRIED_BOUND = 2.0


class KlUcb:
    def __init__(self, tally: Tally, scope: Scope) -> None:
        (shown, clicks), active = tally.shown_and_clicks(), scope.active
        self._means = (clicks / np.maximum(shown, 1))[active].tolist()
        self._shown = shown[active].tolist()
        self._log_n = math.log(max(int(shown.sum()) + 1, 2))
        self._bounds = np.array(
            [
                upper_bound(mean, self._log_n / shown) if shown else _UNTRIED_BOUND
                for mean, shown in zip(self._means, self._shown, strict=True)
            ]
        )

    def __call__(self, eligible: Mask, viewers: Sequence[Viewer]) -> Chances:
        count = len(viewers)
        bounds, shown = self._bounds, self._shown
        arms = []
        for row in np.broadcast_to(eligible.astype(float), (count, len(shown))):
            arm = int((bounds * row).argmax())
            shown[arm] += 1
            bounds[arm] = upper_bound(self._means[arm], self._log_n / shown[arm], bounds.item(arm))
            arms.append(arm)
        return certainly(arms, len(shown))


def upper_bound(mean: float, budget: float, above: float = 1.0) -> float:
    """The q ≥ mean with KL(mean, q) = budget, by Newton's method from a value `above` it."""
    if mean == 0:
        return -math.expm1(-budget)
    if mean == 1:
        return 1.0
    miss = 1 - mean
    q = above
    if q >= 1:
        # Dropping KL's first term, which is at least −1/e, gives a start above the answer.
        q = min(1 - miss * math.exp(-(budget - mean * math.log(mean)) / miss), _ALMOST_ONE)
    while True:
        excess = mean * math.log(mean / q) + miss * math.log(miss / (1 - q)) - budget
        if excess <= 0:
            return q
        step = excess * q * (1 - q) / (q - mean)
        q -= step
        if excess < budget * 1e-3 or step < 1e-15:
            return q
