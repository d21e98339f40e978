"""The parts of a scenario that describe who sees the ads."""

from typing import Self

from pydantic import Field, model_validator

from adbandit.simulator.keys import Factor, Share, Size, Spread, Strict, TickNumber
from schemas.values import Name


class Bot(Strict):
    arm: Name
    at_tick: TickNumber
    impressions: int = Field(ge=1)


class Segment(Strict):
    name: Name
    share: Size = 1.0
    factor: Factor = 1.0
    factors: dict[str, Factor] = Field({})
    eligible_arms: list[Name] | None = Field(None, min_length=1)
    hidden: bool = False


class Follows(Strict):
    attribute: Name
    share: Share


class Attribute(Strict):
    """A category, given by `shares` or `values`, or a standard normal number with `edges`."""

    shares: list[Size] | None = Field(None, min_length=1)
    values: int | None = Field(None, ge=1, le=1_000_000)
    zipf: float = Field(0, ge=0, le=10)
    edges: list[float] | None = None
    effect: Spread = 0
    tastes: Spread = 0
    follows: Follows | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if [self.shares, self.values, self.edges].count(None) != 2:
            raise ValueError("needs exactly one of shares, values and edges")
        if self.zipf and not self.values:
            raise ValueError("zipf needs a number of values")
        if self.follows and not self.size:
            raise ValueError("only a category can follow another, and this one has edges")
        return self

    @property
    def size(self) -> int:
        """How many values a category has. Zero for a number."""
        return self.values or len(self.shares or ())


class Crossed(Strict):
    attributes: list[Name] = Field(min_length=2)
    tastes: Spread


class ReturningUsers(Strict):
    count: int = Field(ge=1, le=1_000_000)
    zipf: float = Field(0, ge=0, le=10)
    effect: Spread = 0
    tastes: Spread = 0
    share: Share = 1
