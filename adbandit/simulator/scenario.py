"""The scenario file: made-up traffic with known rates. docs/simulator.md gives its keys."""

import math
import re
import tomllib
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, ValidationError, model_validator

from adbandit.simulator.ads import Arm, Conversions
from adbandit.simulator.keys import Share, Strict, Window
from adbandit.simulator.timing import Delay, Span, Wave
from adbandit.simulator.viewers import Attribute, Bot, Crossed, ReturningUsers, Segment
from schemas.campaign import Context, Goal, Terms
from schemas.errors import UserError, explain
from schemas.limits import MAX_ARMS, MAX_SLOTS
from schemas.times import rfc3339
from schemas.values import Name
from worker.core.table import Floats, Mask

# A run holds tables with a column for each ad, so this keeps a scenario within memory.
_MOST_CELLS = 20_000_000
_MOST_TICKS, _MOST_SHOWS_PER_TICK, _MOST_IMPRESSIONS = 10**7, 2_000_000, 10**10
_MOST_YEARS, _YEAR_SECONDS = 100, 365 * 86_400
_MOST_BYTES = 10_000_000
# tomllib needs memory by the square of the number of parts in a dotted key.
_DEEP_KEY = re.compile(r"""(\.[ \t]*+([\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){100}""")


class Scenario(Strict):
    ticks: int = Field(ge=1, le=_MOST_TICKS)
    tick_seconds: float = Field(ge=1e-6)
    impressions_per_tick: int = Field(ge=1)
    window_seconds: Window = 1800
    goal: Goal = "clicks"
    conversions: Conversions | None = None
    conversion_window_seconds: Window = 86_400
    slots: list[Share] = Field([1], min_length=1, max_length=MAX_SLOTS)
    users: ReturningUsers | None = None
    holdout: Share = 0
    prove: bool = False
    arms: list[Arm] = Field(min_length=1, max_length=MAX_ARMS)
    best_first: bool = False
    delay: Delay = None
    tide: Wave | None = None
    stall: Span | None = None
    outage: Span | None = None
    bots: list[Bot] = Field([])
    segments: list[Segment] = Field([])
    context: dict[Name, Attribute] = Field({})
    crossed: list[Crossed] = Field([])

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
        """In milliseconds since the start of the run. Ticks after its end are all one."""
        return int(min(tick, self.ticks + 1) * self.tick_seconds * 1000)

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
            "prove": self.prove,
            "context": self.declared,
        }

    def _flight(self, ad: Arm) -> dict[str, Any]:
        flight: dict[str, Any] = {"min_share": ad.min_share} if ad.min_share else {}
        if ad.from_tick > 0:
            flight["starts"] = rfc3339(self.start_of(ad.from_tick))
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
    def _is_small_enough(self) -> Self:
        """It comes first, since the other checks build tables of these sizes."""
        if (ads := sum(arm.count or 1 for arm in self.arms)) > MAX_ARMS:
            raise ValueError(f"arms: must be at most {MAX_ARMS} ads in all")
        if self.ticks * self.tick_seconds > _MOST_YEARS * _YEAR_SECONDS:
            raise ValueError(f"ticks × tick_seconds must be at most {_MOST_YEARS} years")
        bots = Counter[int]()
        for bot in self.bots:
            bots[bot.at_tick] += bot.impressions
        busiest = self.impressions_per_tick + max(bots.values(), default=0)
        per_tick = "impressions_per_tick" + " (with bots)" * bool(bots)
        for what, size, most in (
            ("ticks × ads", self.ticks * ads, _MOST_CELLS),
            ("segments × ads", len(self.segments) * ads, _MOST_CELLS),
            (f"{per_tick} × slots", busiest * len(self.slots), _MOST_SHOWS_PER_TICK),
            (f"{per_tick} × ads", busiest * ads, _MOST_CELLS),
            (f"{per_tick} × attributes", busiest * len(self.context), _MOST_CELLS),
            (
                "ticks × impressions_per_tick",
                self.ticks * self.impressions_per_tick,
                _MOST_IMPRESSIONS,
            ),
        ):
            if size > most:
                raise ValueError(f"{what} must be at most {most:,}")
        return self

    @model_validator(mode="after")
    def _ads_are_consistent(self) -> Self:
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
        if self.users and self.users.tastes and self.users.count * len(self.ads) > _MOST_CELLS:
            raise ValueError(f"users: ads × users with tastes must be at most {_MOST_CELLS:,}")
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
        if values * len(self.ads) > _MOST_CELLS:
            raise ValueError(f"context: ads × values with tastes must be at most {_MOST_CELLS:,}")
        return self


def _require_distinct(key: str, names: Iterable[str]) -> None:
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise ValueError(f"{key}: {twice[0]!r} is listed twice")


def _require_arms(key: str, named: Iterable[str], arms: Iterable[str]) -> None:
    if strangers := set(named) - set(arms):
        raise ValueError(f"{key}: {min(strangers)!r} is not one of the arms")


def load_scenario(path: Path) -> Scenario:
    with path.open("rb") as file:
        content = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise UserError(f"{path}: a scenario must have at most {_MOST_BYTES:,} bytes")
    too_deep = UserError(f"{path}: its lists or tables are nested too deeply to be a scenario")
    try:
        if _DEEP_KEY.search(text := content.decode("utf-8-sig")):
            raise too_deep
        return Scenario.model_validate(tomllib.loads(text))
    except RecursionError:
        raise too_deep from None
    except ValidationError as error:
        raise UserError(f"{path}: {explain(error)}") from None
    except ValueError as error:
        raise UserError(f"{path}: {error}") from None
