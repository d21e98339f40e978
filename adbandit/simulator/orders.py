"""The orders of one run: which clicks lead to one, when, and of what value."""

from typing import NamedTuple

import numpy as np

from adbandit.simulator.scenario import Scenario
from schemas.limits import MAX_ORDER_VALUE
from worker.core.table import Floats, Ints, Mask


class Placed(NamedTuple):
    """With an entry for each click."""

    converts: Mask
    values: Floats
    """In units of money, and zero if the click does not convert."""
    delays: Ints
    """In milliseconds after the click."""


class Orders:
    """Each ad's `spread` is drawn first and once, so that every policy meets the same prices."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        self._rng, self._window = rng, scenario.conversion_window_seconds
        terms = [scenario.conversions_of(ad) for ad in scenario.ads]
        self._rates, medians, spreads, self._sigmas, self._large_shares, self._large_factors = (
            np.array([getattr(each, key) for each in terms], float)
            for key in ("rate", "median_value", "spread", "sigma", "large_share", "large_factor")
        )
        self._medians = medians * rng.lognormal(0, spreads)
        self._delays = [(arm, each.delay) for arm, each in enumerate(terms) if each.delay]
        large = 1 + self._large_shares * (self._large_factors - 1)
        self.per_click: Floats = {
            "clicks": np.ones(len(terms)),
            "conversions": self._rates,
            "revenue": self._rates * self._medians * np.exp(self._sigmas**2 / 2) * large,
        }[scenario.goal]
        """How much of the goal a click on each ad can be expected to bring."""

    def after(self, arms: Ints) -> Placed:
        """What follows a click on each of these ads."""
        converting, enlarging, waiting = self._rng.random((3, len(arms)))
        converts = converting < self._rates[arms]
        values = self._medians[arms] * self._rng.lognormal(0, self._sigmas[arms])
        values *= np.where(enlarging < self._large_shares[arms], self._large_factors[arms], 1)
        seconds = np.zeros(len(arms))
        for arm, delay in self._delays:
            seconds[arms == arm] = delay.sample(waiting[arms == arm], self._window)
        values = converts * np.minimum(values, MAX_ORDER_VALUE)
        return Placed(converts, values, (1000 * seconds).astype(np.int64))
