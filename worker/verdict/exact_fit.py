"""The ads' rates on like traffic, with the uncertainty of their ratios.

The likelihood is the policy's, which can do with a rough fit. A verdict needs the exact one, a
weaker prior, and the covariance, which tells how well two ads are linked through those they met.
"""

from dataclasses import replace

import numpy as np

from worker.core.table import Floats, Mask
from worker.model.evidence import Evidence
from worker.model.quality import Likelihood

MADE_UP_CLICKS = 0.5
"""Each ad gets these at the typical rate, which keep its own above zero."""

_MOST_STEPS, _CLOSE_ENOUGH = 40, 1e-3
# The time goes by the cube of the ads, so only this many, with the most clicks, are solved jointly.
_MOST_JOINT = 200


class ExactFit:
    """By Newton's method, on the logarithms of the qualities. Results are periods × arms."""

    def __init__(self, evidence: Evidence) -> None:
        arms, duels = evidence.clicks.shape[1], evidence.duels
        # A duel with the field does not say whom the ad met, so it cannot rank two ads.
        duels = duels.where((duels.winner < arms) & (duels.loser < arms) & (duels.points > 0))
        self.evidence = replace(evidence, duels=duels)
        self._joint = np.argsort(-evidence.clicks.sum(axis=0), kind="stable")[:_MOST_JOINT]
        likelihood = Likelihood(self.evidence)
        typical = (evidence.open_clicks.sum() + 1) / (evidence.open_exposure.sum() + 1)
        self.qualities: Floats = likelihood.first_qualities(typical, MADE_UP_CLICKS) / typical
        """Relative to a typical ad."""
        for _ in range(_MOST_STEPS):
            _, clicks, due, self.information = likelihood.at(self.qualities)
            self.residuals: Floats = clicks - due
            self._precisions = self.information.sum(axis=0) + MADE_UP_CLICKS * self.qualities
            self._precision = -likelihood.shared_information(self.qualities, self._joint)
            np.fill_diagonal(self._precision, self._precisions[self._joint])
            score = self.residuals.sum(axis=0) + MADE_UP_CLICKS * (1 - self.qualities)
            # The ads that step alone take half a step, since the others move too.
            step = score / self._precisions / 2
            step[self._joint] = np.linalg.solve(self._precision, score[self._joint])
            if abs(step).max() < _CLOSE_ENOUGH:
                break
            self.qualities = self.qualities * np.exp(step.clip(-1, 1))

    def own_variances(self, arm: int) -> Floats:
        """Quasi-variances: this arm's plus another's is the variance of their log ratio."""
        pairs = self._variances_against(arm)
        clicks = self.evidence.clicks.sum(axis=0) + MADE_UP_CLICKS
        own = np.delete(pairs * clicks / (clicks + clicks[arm]), arm).min()
        variances: Floats = pairs - own
        variances[arm] = own
        return variances

    def _variances_against(self, arm: int) -> Floats:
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
        evidence = self.evidence
        present = (evidence.open_exposure > 0) & evidence.open_clicks.any(axis=1, keepdims=True)
        _, winner, loser, _ = evidence.duels
        linked: Mask = np.arange(len(self.qualities)) == arm
        count = 0
        while count < (count := int(linked.sum())):
            linked |= present[present[:, linked].any(axis=1)].any(axis=0)
            linked[winner[linked[loser]]] = True
            linked[loser[linked[winner]]] = True
        return linked
