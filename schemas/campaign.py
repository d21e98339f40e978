"""A campaign: what its owner sets, and what adbandit adds when it stores one."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import islice, pairwise
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import to_json

from schemas.flights import NO_FLIGHT, Flight, require_shares_fit
from schemas.limits import (
    MAX_ARM_NAMES_BYTES,
    MAX_ARMS,
    MAX_ARMS_EVER,
    MAX_ATTRIBUTES,
    MAX_EDGES,
    MAX_TERMS_BYTES,
    MAX_WINDOW_MS,
)
from schemas.money import Currency
from schemas.times import Duration, parse_duration
from schemas.values import Name, as_number

# A stored decision holds an index into this list, so a new policy goes at the end.
PolicyName = Literal["adaptive", "thompson", "ucb", "kl-ucb", "uniform"]
POLICY_NAMES: tuple[PolicyName, ...] = get_args(PolicyName)
DEFAULT_POLICY: PolicyName = "adaptive"

Goal = Literal["clicks", "conversions", "revenue"]
GOALS: tuple[Goal, ...] = get_args(Goal)
# The textbook policies count clicks. An even split serves any goal, as a baseline.
_POLICIES_FOR_ANY_GOAL = ("adaptive", "uniform")
_POLICIES_WITHOUT_DRAWS = ("ucb", "kl-ucb")
_USUAL_CONVERSION_WINDOW_MS = parse_duration("24h")

SEGMENT = "segment"
"""The attribute that every campaign has. An impression gives it in a field of its own."""

# Line-ups are numbered modulo this prime, which bounds the rows that a period can have. Two of them
# never share a number if they differ in one ad, or if the campaign has at most seven.
_LINEUPS = 131


def _kind(value: object) -> object:
    """Gives one message for any mistake, where pydantic would give one for each type."""
    if isinstance(value, str) and value == "category":
        return value
    if isinstance(value, Mapping):
        raise ValueError("must not be a table; put a name that has a dot in quotes")
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise ValueError('must be "category", or the edges of a number, such as [18, 25, 35]')
    numbers = list(map(as_number, islice(value, MAX_EDGES + 1)))
    edges = [number for number in numbers if number is not None]
    if edges != numbers:
        raise ValueError('must list finite numbers. For a category, write "category"')
    if not 0 < len(edges) <= MAX_EDGES or any(a >= b for a, b in pairwise(edges)):
        raise ValueError(f"needs 1 to {MAX_EDGES} edges, each above the one before")
    return edges


Context = dict[Name, Annotated[Literal["category"] | list[float], BeforeValidator(_kind)]]
"""Per attribute, whether it is a category, or the edges at which a number is cut into bins."""

Offsets = dict[str, list[int]]
"""Topic id → the next offset of each partition. A topic that is made again has a new id."""


def offset_in(offsets: Offsets, topic_id: str, partition: int) -> int:
    """Zero for a partition or topic that did not exist when the offsets were noted."""
    known = offsets.get(topic_id, ())
    return known[partition] if partition < len(known) else 0


class Ad(NamedTuple):
    """All that a campaign's terms say of one ad."""

    name: str
    status: Literal["active", "paused", "removed"] = "active"
    """An active ad still runs only within its flight."""
    flight: Flight = NO_FLIGHT


class Terms(BaseModel):
    """What the owner of a campaign decides."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    arms: list[Name] = Field(
        min_length=1,
        max_length=MAX_ARMS_EVER,
        description="Every ad it ever had, in order of joining.",
    )
    # This comes before `paused` and `flights`, whose validation reads it.
    removed: list[Name] = Field([], description="The arms that are retired for good.")
    paused: list[Name] = Field([], description="The arms that get no traffic.")
    flights: dict[Name, Flight] = Field({}, description="Per arm, when it runs and its share.")
    policy: PolicyName = DEFAULT_POLICY
    goal: Goal = Field("clicks", description="What the policy maximises, and the winner goes by.")
    window: Duration = Field("30m", validate_default=True)
    conversion_window: Duration | None = Field(
        None, description="How long a clicked ad earns conversions. 24h if the goal needs one."
    )
    currency: Currency | None = Field(
        None, description="Labels the revenue. An order in another currency is refused."
    )
    max_age: Duration = Field("5m", validate_default=True)
    holdout: Annotated[float, Field(ge=0, le=1, strict=True)] = 0.0
    prove: Annotated[bool, Field(strict=True)] = Field(
        False, description="Spend some traffic until there is a winner or a tie."
    )
    context: Context = Field(
        {}, max_length=MAX_ATTRIBUTES, description="The attributes of viewers to learn from."
    )

    @field_validator("removed")
    @classmethod
    def _each_once(cls, removed: list[str]) -> list[str]:
        return list(dict.fromkeys(removed))

    @field_validator("paused", "flights")
    @classmethod
    def _without_removed(cls, by_arm: list[str] | dict[str, Flight], info: ValidationInfo) -> Any:
        """A removed arm is no longer paused, and its flight goes with it."""
        removed = set(info.data.get("removed", ()))
        if isinstance(by_arm, dict):
            return {arm: flight for arm, flight in by_arm.items() if arm not in removed}
        return [arm for arm in by_arm if arm not in removed]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        arm, times = Counter(self.arms).most_common(1)[0]
        if times > 1:
            raise ValueError(f"arms: {arm!r} is listed twice")
        if len(json.dumps(self.arms, ensure_ascii=False).encode()) > MAX_ARM_NAMES_BYTES:
            raise ValueError(f"arms: the names must fit in {MAX_ARM_NAMES_BYTES} bytes together")
        if len(self.arms) - len(self.removed) > MAX_ARMS:
            raise ValueError(
                f"arms: must list at most {MAX_ARMS} that are not removed, paused ones included"
            )
        for field in ("paused", "removed", "flights"):
            if strangers := set(getattr(self, field)) - set(self.arms):
                raise ValueError(f"{field}: {min(strangers)!r} is not one of the arms")
        for field in ("window", "conversion_window", "max_age"):
            if (ms := getattr(self, field)) is not None and not 0 < ms <= MAX_WINDOW_MS:
                raise ValueError(f"{field}: must be between 1ms and 30d")
        if self.goal != "clicks" and self.policy not in _POLICIES_FOR_ANY_GOAL:
            raise ValueError(
                f"policy: {self.policy} counts only clicks, so the goal {self.goal} needs adaptive"
            )
        if self.prove and self.policy in _POLICIES_WITHOUT_DRAWS:
            raise ValueError(
                f"prove: {self.policy} draws nothing at random, so use adaptive or thompson"
            )
        if self.flights:
            paused = set(self.paused)
            require_shares_fit({a: f for a, f in self.flights.items() if a not in paused})
            if len(self.model_dump_json().encode()) > MAX_TERMS_BYTES:
                raise ValueError(f"flights: the campaign must fit in {MAX_TERMS_BYTES} bytes")
        if SEGMENT in self.context:
            raise ValueError("context: segment needs no declaring: send it in the field `segment`")
        return self

    @cached_property
    def ads(self) -> dict[str, Ad]:
        """By name, in the order of `arms`."""
        paused, removed = {*self.paused}, {*self.removed}
        return {
            name: Ad(
                name,
                "removed" if name in removed else "paused" if name in paused else "active",
                self.flights.get(name, NO_FLIGHT),
            )
            for name in self.arms
        }

    @cached_property
    def conversion_ms(self) -> int:
        """The conversion window in force. Zero if conversions are skipped."""
        return self.conversion_window or _USUAL_CONVERSION_WINDOW_MS * (self.goal != "clicks")


class Owner(BaseModel):
    """The deployment that published a definition."""

    model_config = ConfigDict(frozen=True)

    redis: str = Field(description="A random id that its Redis keeps.")
    group: str = Field(description="Its workers' consumer group.")


class Campaign(Terms):
    """A campaign's definition, as Redis and the campaigns topic hold it."""

    model_config = ConfigDict(extra="ignore")

    name: Name
    generation: int = Field(description="When it was created, in epoch milliseconds.")
    revision: int = Field(1, description="Grows with each change.")
    starts: Offsets | None = Field(
        None, description="Topic id → the offset in each partition at which its history begins."
    )
    earlier_window: Duration | None = Field(
        None, description="The longest window or conversion window, if that was shortened since."
    )
    deleted: bool = False
    # It is no part of the definition, so only `as_published` writes it.
    owner: Owner | None = Field(None, exclude=True, description="On the topic: who published it.")

    @property
    def version(self) -> tuple[int, int]:
        """Of two definitions with one name, the higher version is the newer."""
        return self.generation, self.revision

    @cached_property
    def arm_index(self) -> dict[str, int]:
        return {arm: index for index, arm in enumerate(self.arms)}

    @cached_property
    def removed_numbers(self) -> frozenset[int]:
        return frozenset(self.arm_index[arm] for arm in self.removed)

    @cached_property
    def kept_arms(self) -> list[str]:
        """Those that are not removed."""
        return [arm for number, arm in enumerate(self.arms) if number not in self.removed_numbers]

    @property
    def longest_window(self) -> int:
        """No decision of this campaign has ever waited longer for feedback, grace aside."""
        return max(self.window, self.conversion_ms, self.earlier_window or 0)

    @cached_property
    def active(self) -> list[int]:
        """The numbers of the arms that get traffic. Use `at` to allow for flights."""
        stopped = {*self.paused, *self.removed}
        return [number for number, arm in enumerate(self.arms) if arm not in stopped]

    @cached_property
    def lineup(self) -> int:
        """A small hash of which arms are active. It is zero if all are."""
        if len(self.active) == len(self.arms):
            return 0
        return 1 + sum(pow(2, number, _LINEUPS) for number in self.active) % _LINEUPS

    def at(self, ms: int) -> "Campaign":
        """As it runs at this time, with the arms that are outside their flights paused.

        The result has the same version, and must never be stored.
        """
        grounded = [arm for arm, flight in self.flights.items() if not flight.runs_at(ms)]
        if not grounded:
            return self
        # A copy would keep the cached properties.
        fields = {name: getattr(self, name) for name in Campaign.model_fields}
        fields["paused"] = [*{*self.paused, *grounded}]
        return Campaign.model_construct(**fields)

    def as_published(self, owner: Owner) -> bytes:
        return to_json(self.model_dump(mode="json") | {"owner": owner})

    def began_after(self, topic_id: str, partition: int, offset: int) -> bool:
        return offset < offset_in(self.starts or {}, topic_id, partition)

    def revised(self, **changes: object) -> "Campaign":
        revised = Campaign.model_validate(
            self.model_dump() | changes | {"revision": self.revision + 1}
        )
        if revised.longest_window < self.longest_window:
            return revised.model_copy(update={"earlier_window": self.longest_window})
        return revised
