"""The parts of a scenario that describe its ads."""

from typing import Self

from pydantic import Field, PositiveFloat, model_validator

from adbandit.simulator.keys import LAST_TICK, Share, Spread, Strict, TickNumber
from adbandit.simulator.timing import Delay
from schemas.limits import MAX_ARMS, MAX_ORDER_VALUE
from schemas.values import Name


class Change(Strict):
    at_tick: TickNumber
    rate: Share


class Wear(Strict):
    floor: Share
    ticks: PositiveFloat
    spread: Spread = 0


class Conversions(Strict):
    """What follows a click. An ad's own table replaces only the keys that it gives."""

    rate: Share = 0
    median_value: float = Field(0, ge=0, le=MAX_ORDER_VALUE)
    sigma: Spread = 0
    spread: Spread = 0
    large_share: Share = 0
    large_factor: float = Field(1, ge=1, le=MAX_ORDER_VALUE)
    delay: Delay = None


class Arm(Strict):
    """One ad, or with `count`, several of a kind."""

    name: Name
    rate: Share
    count: int | None = Field(None, ge=1, le=MAX_ARMS)
    spread: Spread = 0
    noise: Spread = 0
    min_rate: Share = 0
    max_rate: Share = 1
    from_tick: int = Field(0, ge=-LAST_TICK, le=LAST_TICK)
    every_ticks: TickNumber = 0
    life_ticks: int | None = Field(None, ge=1, le=LAST_TICK)
    changes: list[Change] = Field([])
    wear: Wear | None = None
    delay: Delay = None
    capped: Share = 0
    min_share: Share = 0
    conversions: Conversions | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.min_rate <= self.rate <= self.max_rate:
            raise ValueError("rate must lie between min_rate and max_rate")
        if self.every_ticks and not self.count:
            raise ValueError("every_ticks needs a count of ads that join one after another")
        return self

    def singly(self) -> list[Self]:
        if not self.count:
            return [self]
        return [
            self.model_copy(
                update={
                    "name": f"{self.name}-{number + 1}",
                    "from_tick": self.from_tick + number * self.every_ticks,
                    "count": None,
                }
            )
            for number in range(self.count)
        ]
