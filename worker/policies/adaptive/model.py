"""What the evidence says about each ad's quality today."""

import numpy as np

from worker.core.table import Floats, Ints
from worker.core.tally import Tally
from worker.model.change import Doubt, trace_history
from worker.model.evidence import Evidence, modelled_arms
from worker.model.quality import Comparison, learn_prior
from worker.policies.adaptive.smoothing import smoothed_counts

# An ad that joins late, or has changed, is a challenger: it starts near the best ad's rate, and not
# at the typical one. It is half late once the others have had this many clicks without it.
_CHALLENGER_RATE, _CHALLENGER_CLICKS, _CLICKS_FOR_HALF_LATE = 0.9, 8.0, 100
_NEAR_ZERO = 1e-3


class Qualities:
    """Per active arm, a Gamma posterior of `clicks` over `exposure`, and a doubt about it."""

    def __init__(self, tally: Tally, active: Ints) -> None:
        """The tally must be folded."""
        self.modelled = arms = modelled_arms(tally, active)
        """The arms that were compared, which are the active ones and some that are paused."""
        evidence, columns = Evidence.of(tally, arms), arms.searchsorted(active)
        history = trace_history(evidence)
        comparison, doubt = history.comparison, history.doubt
        clicks, exposure = _worth_of_a_click(evidence) * np.array(smoothed_counts(history))
        prior_clicks, prior_exposure = _priors(comparison, clicks, exposure)

        self.prior_clicks = prior_clicks[columns]
        self.clicks: Floats = (clicks + prior_clicks)[columns]
        self.exposure: Floats = (exposure + prior_exposure)[columns]
        self._own_exposure = exposure[columns]
        self.pending = evidence.pending[columns]
        self.total_clicks = float(evidence.clicks.sum())
        self.doubt = Doubt(*(each[columns] for each in doubt))

    def reweigh(self, ratios: Floats) -> None:
        """As if each arm's shows had been logged at so many times their weight."""
        self.exposure = self.exposure + (ratios - 1) * self._own_exposure

    def if_changed(self) -> tuple[Floats, Floats]:
        """Per arm, the clicks and rate of a Gamma that holds if its doubt is true."""
        _, shift, variance = self.doubt
        rates = self.clicks / self.exposure * np.exp(shift + variance / 2)
        return 1 / (1 / self.clicks + variance), rates


def _worth_of_a_click(evidence: Evidence) -> float:
    """A point of a duel is worth half, since the exposure behind it is as uncertain as it is."""
    points, clicks = evidence.duels.points.sum(), evidence.open_clicks.sum() + _NEAR_ZERO
    return float((clicks + points / 2) / (clicks + points))


def _priors(comparison: Comparison, clicks: Floats, exposure: Floats) -> tuple[Floats, Floats]:
    """Per arm, made-up clicks and exposure."""
    alike = learn_prior(clicks, exposure)
    typical = alike.clicks / alike.exposure
    best = ((clicks + alike.clicks) / (exposure + alike.exposure)).max()
    missed = comparison.clicks.sum(axis=1) @ (comparison.due.cumsum(axis=0) == 0)
    late = missed / (missed + _CLICKS_FOR_HALF_LATE)
    strength = alike.clicks * min(_CHALLENGER_CLICKS / alike.clicks, 1) ** late
    return strength, strength / (typical * max(_CHALLENGER_RATE * best / typical, 1) ** late)
