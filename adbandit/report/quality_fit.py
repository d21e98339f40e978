"""The ads' rates on like traffic, with the uncertainty of their ratios.

The model is the policy's: open impressions share a level within each period and line-up, and
restricted ones count through duels. The policy can do with a rough fit. A verdict needs the exact
one, no learned prior, and the covariance, which tells how well two ads are linked through the ads
that they met.
"""

import numpy as np

from worker.core.table import Floats, Mask
from worker.policies.adaptive.evidence import Evidence

MADE_UP_CLICKS = 0.5
"""Each ad gets these at the typical rate, which keep its own above zero."""

_MOST_STEPS, _CLOSE_ENOUGH = 40, 1e-3
# The time goes by the cube of the ads, so only this many, with the most clicks, are solved jointly.
_MOST_JOINT = 200


class QualityFit:
    """By Newton's method, on the logarithms of the qualities. Results are periods × arms."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self._exposure, self._clicks = evidence.open_exposure, evidence.open_clicks
        arms, duels = self._clicks.shape[1], evidence.duels
        # A duel with the field does not say whom the ad met, so it cannot rank two ads.
        self._duels = duels.where((duels.winner < arms) & (duels.loser < arms) & (duels.points > 0))
        self._joint = np.argsort(-evidence.clicks.sum(axis=0), kind="stable")[:_MOST_JOINT]
        typical = (self._clicks.sum() + 1) / (self._exposure.sum() + 1)
        self.qualities: Floats = (self._clicks.sum(axis=0) + MADE_UP_CLICKS) / (
            typical * self._exposure.sum(axis=0) + MADE_UP_CLICKS
        )
        """Relative to a typical ad."""
        for _ in range(_MOST_STEPS):
            self._measure()
            score = self.residuals.sum(axis=0) + MADE_UP_CLICKS * (1 - self.qualities)
            # The ads that step alone take half a step, since the others move too.
            step = score / self._precisions / 2
            step[self._joint] = np.linalg.solve(self._precision, score[self._joint])
            if abs(step).max() < _CLOSE_ENOUGH:
                break
            self.qualities = self.qualities * np.exp(step.clip(-1, 1))

    def _measure(self) -> None:
        expected = self._exposure * self.qualities
        share = expected / np.maximum(expected.sum(axis=1, keepdims=True), 1e-300)
        due = share * self._clicks.sum(axis=1, keepdims=True)
        _, winner, loser, points = self._duels
        upset = self.qualities[loser] / (self.qualities[winner] + self.qualities[loser])
        told = points * upset * (1 - upset)
        surplus = self.evidence.by_period(self._clicks - due)
        self.residuals = surplus + self._per_cell(points * upset, -points * upset)
        self.information = self.evidence.by_period(due * (1 - share)) + self._per_cell(told, told)

        size = len(self._joint)
        place = np.full(len(self.qualities), size)
        place[self._joint] = np.arange(size)
        pairs = np.bincount(place[winner] * (size + 1) + place[loser], told, (size + 1) ** 2)
        duelled = pairs.reshape(size + 1, size + 1)[:size, :size]
        self._precisions = self.information.sum(axis=0) + MADE_UP_CLICKS * self.qualities
        self._precision = -(due[:, self._joint].T @ share[:, self._joint] + duelled + duelled.T)
        np.fill_diagonal(self._precision, self._precisions[self._joint])

    def _per_cell(self, for_winners: Floats, for_losers: Floats) -> Floats:
        period, winner, loser, _ = self._duels
        first, size = period * len(self.qualities), self.evidence.clicks.size
        sums = np.bincount(first + winner, for_winners, size)
        sums += np.bincount(first + loser, for_losers, size)
        return sums.astype(float).reshape(self.evidence.clicks.shape)

    def variances_against(self, arm: int) -> Floats:
        """Of the logarithm of each ad's quality over this one's."""
        covariance = np.linalg.inv(self._precision)
        own, shared = 1 / self._precisions, np.zeros(len(self.qualities))
        own[self._joint] = np.diag(covariance)
        if arm in self._joint:
            shared[self._joint] = covariance[self._joint == arm][0]
        variances: Floats = own + own[arm] - 2 * shared
        return variances

    def linked_to(self, arm: int) -> Mask:
        """The ads that met this one where there were clicks, directly or through others."""
        present = (self._exposure > 0) & self._clicks.any(axis=1, keepdims=True)
        _, winner, loser, _ = self._duels
        linked: Mask = np.arange(len(self.qualities)) == arm
        count = 0
        while count < (count := int(linked.sum())):
            linked |= present[present[:, linked].any(axis=1)].any(axis=0)
            linked[winner[linked[loser]]] = True
            linked[loser[linked[winner]]] = True
        return linked
