"""The scenario file: made-up traffic with known rates. docs/simulator.md gives its keys."""

import math
import tomllib
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError, model_validator
from scipy.special import ndtr, ndtri

from schemas.campaign import Context, Goal, Terms
from schemas.errors import UserError, explain
from schemas.limits import MAX_ARMS, MAX_ORDER_VALUE, MAX_SLOTS, MAX_WINDOW_MS
from schemas.values import Name, rfc3339
from worker.core.table import Floats, Mask

# A run holds a taste for every ad and value, so this keeps a scenario within memory.
_MOST_TASTES = 20_000_000

Share = Annotated[float, Field(ge=0, le=1)]
TickNumber = Annotated[int, Field(ge=0)]
Factor = Annotated[float, Field(ge=0)]
Spread = Annotated[float, Field(ge=0, le=3)]
"""The standard deviation of the logarithm of a random factor."""
Window = Annotated[float, Field(ge=0.001, le=MAX_WINDOW_MS // 1000)]


class Strict(BaseModel):
    # A misspelt key would otherwise simulate something else without a word.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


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
    from_tick: int = 0
    every_ticks: TickNumber = 0
    life_ticks: int | None = Field(None, ge=1)
    changes: list[Change] = []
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


class Tide(Strict):
    amplitude: Share
    period_ticks: PositiveFloat


class Span(Strict):
    from_tick: TickNumber
    until_tick: TickNumber

    @model_validator(mode="after")
    def _forwards(self) -> Self:
        if self.until_tick < self.from_tick:
            raise ValueError("until_tick must not be before from_tick")
        return self


class Bot(Strict):
    arm: Name
    at_tick: TickNumber
    impressions: int = Field(ge=1)


class Segment(Strict):
    name: Name
    share: PositiveFloat = 1.0
    factor: Factor = 1.0
    factors: dict[str, Factor] = {}
    eligible_arms: list[Name] | None = Field(None, min_length=1)
    hidden: bool = False


class Follows(Strict):
    attribute: Name
    share: Share


class Attribute(Strict):
    """A category, given by `shares` or `values`, or a standard normal number with `edges`."""

    shares: list[PositiveFloat] | None = Field(None, min_length=1)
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


class Users(Strict):
    count: int = Field(ge=1, le=1_000_000)
    zipf: float = Field(0, ge=0, le=10)
    effect: Spread = 0
    tastes: Spread = 0
    share: Share = 1


class Scenario(Strict):
    ticks: int = Field(ge=1)
    tick_seconds: PositiveFloat
    impressions_per_tick: int = Field(ge=1)
    window_seconds: Window = 1800
    goal: Goal = "clicks"
    conversions: Conversions | None = None
    conversion_window_seconds: Window = 86_400
    slots: list[Share] = Field([1], min_length=1, max_length=MAX_SLOTS)
    users: Users | None = None
    holdout: Share = 0
    arms: list[Arm] = Field(min_length=1, max_length=MAX_ARMS)
    best_first: bool = False
    delay: Delay = None
    tide: Tide | None = None
    stall: Span | None = None
    outage: Span | None = None
    bots: list[Bot] = []
    segments: list[Segment] = []
    context: dict[Name, Attribute] = {}
    crossed: list[Crossed] = []

    @cached_property
    def ads(self) -> list[Arm]:
        """The arms, with an entry for each ad of a `count`."""
        return [ad for arm in self.arms for ad in arm.singly()]

    @property
    def names(self) -> list[str]:
        return [ad.name for ad in self.ads]

    @property
    def declared(self) -> Context:
        """The attributes, as a campaign declares them."""
        return {
            name: "category" if attribute.edges is None else attribute.edges
            for name, attribute in self.context.items()
        }

    @cached_property
    def has_conversions(self) -> bool:
        return bool(self.conversions) or any(arm.conversions for arm in self.arms)

    def conversions_of(self, ad: Arm) -> Conversions:
        own = ad.conversions or Conversions()
        given = {key: getattr(own, key) for key in own.model_fields_set}
        return (self.conversions or own).model_copy(update=given)

    def start_of(self, tick: int) -> int:
        """In milliseconds since the start of the run."""
        return int(tick * self.tick_seconds * 1000)

    def terms(self) -> dict[str, Any]:
        """Those of its campaign, apart from the policy."""
        gone = [ad.name for ad in self.ads if ad.from_tick + (ad.life_ticks or math.inf) <= 0]
        flights = {ad.name: self._flight(ad) for ad in self.ads if ad.name not in gone}
        conversion_window = f"{round(self.conversion_window_seconds * 1000)}ms"
        return {
            "arms": self.names,
            "paused": gone,
            "flights": {name: flight for name, flight in flights.items() if flight},
            "goal": self.goal,
            "window": f"{round(self.window_seconds * 1000)}ms",
            "conversion_window": conversion_window if self.has_conversions else None,
            "holdout": self.holdout,
            "context": self.declared,
        }

    def _flight(self, ad: Arm) -> dict[str, Any]:
        flight: dict[str, Any] = {"min_share": ad.min_share} if ad.min_share else {}
        if ad.from_tick > 0:
            flight["starts"] = rfc3339(self.start_of(min(ad.from_tick, self.ticks + 1)))
        if ad.life_ticks and (until_tick := ad.from_tick + ad.life_ticks) < self.ticks:
            flight["ends"] = rfc3339(self.start_of(until_tick))
        return flight

    def ages(self) -> Floats:
        """Ticks × ads: how many ticks ago each ad joined."""
        return np.subtract.outer(
            np.arange(self.ticks), [ad.from_tick for ad in self.ads], dtype=float
        )

    def running(self) -> Mask:
        """Ticks × ads: whether the ad has joined and has not retired."""
        ages = self.ages()
        return (ages >= 0) & (ages < [ad.life_ticks or math.inf for ad in self.ads])

    @model_validator(mode="after")
    def _ads_are_consistent(self) -> Self:
        if sum(arm.count or 1 for arm in self.arms) > MAX_ARMS:
            raise ValueError(f"arms: must be at most {MAX_ARMS} ads in all")
        names, running = self.names, self.running()
        _require_distinct("arms", names)
        if len(empty := np.flatnonzero(~running.any(axis=1))):
            raise ValueError(f"arms: none is running at tick {empty[0]}")
        _require_distinct("segments", [segment.name for segment in self.segments])
        for segment in self.segments:
            _require_arms("segments", [*segment.factors, *(segment.eligible_arms or ())], names)
        for bot in self.bots:
            _require_arms("bots", [bot.arm], names)
            if bot.at_tick >= self.ticks or not running[bot.at_tick, names.index(bot.arm)]:
                raise ValueError(f"bots: {bot.arm!r} is not running at tick {bot.at_tick}")
        promised = running @ np.array([ad.min_share for ad in self.ads])
        if len(over := np.flatnonzero(promised.round(9) > 1)):
            raise ValueError(
                f"arms: the min_share of those running at tick {over[0]} add up to "
                f"{promised[over[0]]:g}, which is more than all the traffic"
            )
        return self

    @model_validator(mode="after")
    def _conversions_are_consistent(self) -> Self:
        terms = {arm.name: self.conversions_of(arm) for arm in self.arms}
        needed = ["rate"] * (self.has_conversions or self.goal != "clicks")
        needed += ["median_value"] * (self.goal == "revenue")
        for name, each in terms.items():
            large = ["large_share", "large_factor"]
            together = large if each.model_fields_set & {*large} else []
            if missing := [key for key in needed + together if key not in each.model_fields_set]:
                raise ValueError(
                    f"conversions.{missing[0]}: is missing for {name!r}. "
                    "Give it for the scenario, or for each ad"
                )
        if "conversion_window_seconds" in self.model_fields_set and not self.has_conversions:
            raise ValueError("conversion_window_seconds: needs a table of conversions")
        return self

    @model_validator(mode="after")
    def _slots_and_users_are_consistent(self) -> Self:
        if any(earlier < later for earlier, later in pairwise(self.slots)):
            raise ValueError("slots: must list each position's worth, from the highest down")
        if self.users and self.users.tastes and self.users.count * len(self.ads) > _MOST_TASTES:
            raise ValueError(f"users: ads × users with tastes must be at most {_MOST_TASTES:,}")
        return self

    @model_validator(mode="after")
    def _context_is_consistent(self) -> Self:
        try:
            Terms.model_validate(self.terms())
        except ValidationError as error:
            raise ValueError(explain(error)) from None
        sizes: dict[str, int] = {}
        for name, attribute in self.context.items():
            if attribute.follows and not sizes.get(leader := attribute.follows.attribute):
                raise ValueError(f"context.{name}.follows: {leader!r} is not a category above it")
            sizes[name] = attribute.size
        values = sum(attribute.size for attribute in self.context.values() if attribute.tastes)
        for crossed in self.crossed:
            _require_distinct("crossed", crossed.attributes)
            if strangers := [name for name in crossed.attributes if not sizes.get(name)]:
                raise ValueError(f"crossed: {strangers[0]!r} is not a category of the context")
            values += math.prod(sizes[name] for name in crossed.attributes)
        if values * len(self.ads) > _MOST_TASTES:
            raise ValueError(f"context: ads × values with tastes must be at most {_MOST_TASTES:,}")
        return self


def _require_distinct(key: str, names: Iterable[str]) -> None:
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise ValueError(f"{key}: {twice[0]!r} is listed twice")


def _require_arms(key: str, named: Iterable[str], arms: Iterable[str]) -> None:
    if strangers := set(named) - set(arms):
        raise ValueError(f"{key}: {min(strangers)!r} is not one of the arms")


def load_scenario(path: Path) -> Scenario:
    try:
        return Scenario.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path}: {error}") from None
    except ValidationError as error:
        raise UserError(f"{path}: {explain(error)}") from None
