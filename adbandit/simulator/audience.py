"""The viewers of one run: their attributes, and what those do to each ad's rate."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from adbandit.simulator.scenario import Scenario
from worker.core.table import Floats

Attributes = dict[str, NDArray[Any]]
"""Per attribute, each viewer's value: a number, or the index of a category's value."""

# Enough to know an ad's average factor to about a percent.
_SAMPLED_VIEWERS = 10_000


class Crowd:
    """The effects, the tastes and each ad's `spread` are drawn once, and hold for the whole run."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        self._context, self._rng, ads = scenario.context, rng, len(scenario.ads)
        self._cumulative: dict[str, Floats] = {}
        self._slopes: dict[str, Floats] = {}
        self._tables: list[tuple[list[str], Floats]] = []
        """Logarithms of factors, with an axis for each named category and a last one for ads."""
        for name, attribute in scenario.context.items():
            if not (size := attribute.size):
                self._slopes[name] = rng.normal(attribute.effect, attribute.tastes, ads)
                continue
            running = np.cumsum(attribute.shares or np.arange(1.0, size + 1) ** -attribute.zipf)
            self._cumulative[name] = running / running[-1]
            for spread, columns in ((attribute.effect, 1), (attribute.tastes, ads)):
                if spread:
                    self._tables.append(([name], rng.normal(0, spread, (size, columns))))
        for crossed in scenario.crossed:
            shape = [*(scenario.context[name].size for name in crossed.attributes), ads]
            self._tables.append((crossed.attributes, rng.normal(0, crossed.tastes, shape)))

        self.ad_factors: Floats = np.exp(rng.normal(0, [ad.spread for ad in scenario.ads]))
        self._order = np.arange(ads)
        averages = self.ad_factors * self.factors(self.viewers(_SAMPLED_VIEWERS)).mean(axis=0)
        if scenario.context:
            # Otherwise every attribute that is added would raise the campaign's rate.
            self.ad_factors /= averages.mean()
        if scenario.best_first:
            self._order = np.argsort(-averages, kind="stable")
            self.ad_factors = self.ad_factors[self._order]

    def viewers(self, count: int) -> Attributes:
        viewers: Attributes = {}
        for name, attribute in self._context.items():
            if not attribute.size:
                viewers[name] = self._rng.standard_normal(count)
                continue
            viewers[name] = self._cumulative[name].searchsorted(self._rng.random(count))
            if follows := attribute.follows:
                tied = self._rng.random(count) < follows.share
                viewers[name][tied] = viewers[follows.attribute][tied] % attribute.size
        return viewers

    def factors(self, viewers: Attributes) -> Floats:
        """Viewers × ads, or one row for everyone if no attribute matters."""
        logs: Floats = np.zeros((1, len(self._order)))
        for name, slopes in self._slopes.items():
            logs = logs + np.outer(viewers[name], slopes)
        for names, table in self._tables:
            logs = logs + table[tuple(viewers[name] for name in names)]
        return np.exp(logs[:, self._order])
