"""The parts of a scenario that concern time: delays, tides, and spans of ticks."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator
from scipy.special import ndtr, ndtri

from adbandit.simulator.keys import Strict, TickNumber
from worker.core.table import Floats


class Exponential(Strict):
    kind: Literal["exponential"]
    mean_seconds: PositiveFloat

    def sample(self, uniform: Floats, cut_off: float) -> Floats:
        inside = -math.expm1(-cut_off / self.mean_seconds)
        return -self.mean_seconds * np.log1p(-uniform * inside)


class Lognormal(Strict):
    kind: Literal["lognormal"]
    median_seconds: PositiveFloat
    sigma: PositiveFloat

    def sample(self, uniform: Floats, cut_off: float) -> Floats:
        inside = ndtr(np.log(cut_off / self.median_seconds) / self.sigma)
        seconds: Floats = self.median_seconds * np.exp(self.sigma * ndtri(uniform * inside))
        return seconds


Delay = Annotated[Exponential | Lognormal | None, Field(discriminator="kind")]


class Wave(Strict):
    amplitude: Annotated[float, Field(ge=-1, le=1)]
    period_ticks: PositiveFloat


class Span(Strict):
    from_tick: TickNumber
    until_tick: TickNumber

    @model_validator(mode="after")
    def _forwards(self) -> Self:
        if self.until_tick < self.from_tick:
            raise ValueError("until_tick must not be before from_tick")
        return self
