"""The scenario file: made-up traffic with known click rates."""

import math
import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError, model_validator
from scipy.special import ndtr, ndtri

from schemas.errors import UserError, explain
from schemas.limits import MAX_ARMS, MAX_SEGMENTS, MAX_WINDOW_MS
from worker.core.table import Floats

Rate = Annotated[float, Field(ge=0, le=1)]
Tick = Annotated[int, Field(ge=0)]


class Strict(BaseModel):
    # A misspelt key would otherwise simulate something else without a word.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Change(Strict):
    at_tick: Tick
    rate: Rate


class Arm(Strict):
    name: str
    rate: Rate
    from_tick: Tick = 0
    changes: list[Change] = []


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


class Tide(Strict):
    amplitude: Rate
    period_ticks: PositiveFloat


class Stall(Strict):
    from_tick: Tick
    until_tick: Tick


class Segment(Strict):
    name: str
    share: PositiveFloat = 1.0
    factors: dict[str, Annotated[float, Field(ge=0)]] = {}


class Scenario(Strict):
    ticks: int = Field(ge=1)
    tick_seconds: PositiveFloat
    impressions_per_tick: int = Field(ge=1)
    window_seconds: float = Field(1800, gt=0, le=MAX_WINDOW_MS // 1000)
    arms: list[Arm] = Field(min_length=1, max_length=MAX_ARMS)
    delay: Exponential | Lognormal | None = Field(None, discriminator="kind")
    tide: Tide | None = None
    stall: Stall | None = None
    segments: list[Segment] = Field([], max_length=MAX_SEGMENTS)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = {arm.name for arm in self.arms}
        if len(names) < len(self.arms):
            raise ValueError("arms: two have the same name")
        if all(arm.from_tick for arm in self.arms):
            raise ValueError("arms: at least one must be there from tick 0")
        if strangers := {name for segment in self.segments for name in segment.factors} - names:
            raise ValueError(f"segments: {min(strangers)!r} is not one of the arms")
        return self

    def rates(self) -> Floats:
        """Ticks × arms."""
        rates = np.tile([arm.rate for arm in self.arms], (self.ticks, 1))
        for index, arm in enumerate(self.arms):
            for change in sorted(arm.changes, key=lambda change: change.at_tick):
                rates[change.at_tick :, index] = change.rate
        if self.tide:
            phase = 2 * np.pi * np.arange(self.ticks) / self.tide.period_ticks
            rates *= 1 + self.tide.amplitude * np.sin(phase)[:, None]
        return rates


def load_scenario(path: Path) -> Scenario:
    try:
        return Scenario.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path}: {error}") from None
    except ValidationError as error:
        raise UserError(f"{path}: {explain(error)}") from None
