"""A campaign: what its owner sets, and what adbandit adds when it stores one."""

import json
from collections import Counter
from functools import cached_property
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

from schemas.limits import (
    MAX_ARM_NAMES_BYTES,
    MAX_ARM_SEGMENT_PAIRS,
    MAX_ARMS,
    MAX_SEGMENTS,
    MAX_WINDOW_MS,
)
from schemas.values import Duration, Name

# A stored decision holds an index into this list, so a new policy goes at the end.
PolicyName = Literal["adaptive", "thompson", "ucb", "kl-ucb", "uniform"]
POLICY_NAMES: tuple[PolicyName, ...] = get_args(PolicyName)
DEFAULT_POLICY: PolicyName = "adaptive"

Offsets = dict[str, list[int]]
"""Topic id → the next offset of each partition. A topic that is made again has a new id."""


def offset_in(offsets: Offsets, topic_id: str, partition: int) -> int:
    """Zero for a partition or topic that did not exist when the offsets were noted."""
    known = offsets.get(topic_id, ())
    return known[partition] if partition < len(known) else 0


class Terms(BaseModel):
    """What the owner of a campaign decides."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    arms: list[Name] = Field(
        min_length=1, max_length=MAX_ARMS, description="Every ad it ever had, in order of joining."
    )
    paused: list[Name] = Field([], description="The arms that get no traffic.")
    policy: PolicyName = DEFAULT_POLICY
    window: Duration = Field("30m", validate_default=True)
    max_age: Duration = Field("5m", validate_default=True)
    holdout: Annotated[float, Field(ge=0, le=1, strict=True)] = 0.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        arm, times = Counter(self.arms).most_common(1)[0]
        if times > 1:
            raise ValueError(f"arms: {arm!r} is listed twice")
        if len(json.dumps(self.arms, ensure_ascii=False).encode()) > MAX_ARM_NAMES_BYTES:
            raise ValueError(f"arms: the names must fit in {MAX_ARM_NAMES_BYTES} bytes together")
        if strangers := set(self.paused) - set(self.arms):
            raise ValueError(f"paused: {min(strangers)!r} is not one of the arms")
        for field in ("window", "max_age"):
            if not 0 < getattr(self, field) <= MAX_WINDOW_MS:
                raise ValueError(f"{field}: must be between 1ms and 30d")
        return self


class Campaign(Terms):
    """A campaign's definition, as Redis and the campaigns topic hold it."""

    model_config = ConfigDict(extra="ignore")

    name: Name
    generation: int = Field(description="When it was created, in epoch milliseconds.")
    revision: int = Field(1, description="Grows with each change.")
    starts: Offsets | None = Field(
        None, description="Topic id → the offset in each partition at which its history begins."
    )
    deleted: bool = False

    @property
    def version(self) -> tuple[int, int]:
        """Of two definitions with one name, the higher version is the newer."""
        return self.generation, self.revision

    @cached_property
    def arm_index(self) -> dict[str, int]:
        return {arm: index for index, arm in enumerate(self.arms)}

    @property
    def segment_limit(self) -> int:
        return min(MAX_SEGMENTS, MAX_ARM_SEGMENT_PAIRS // len(self.arms))

    def began_after(self, topic_id: str, partition: int, offset: int) -> bool:
        return offset < offset_in(self.starts or {}, topic_id, partition)

    def merged_terms(self, wanted: Terms) -> dict[str, Any]:
        """An arm that `wanted` leaves out is paused, so that it keeps its counts and its clicks."""
        active = set(wanted.arms) - set(wanted.paused)
        arms = list(dict.fromkeys([*self.arms, *wanted.arms]))
        return wanted.model_dump() | {"arms": arms, "paused": [a for a in arms if a not in active]}

    def revised(self, **changes: object) -> "Campaign":
        return Campaign.model_validate(
            self.model_dump() | changes | {"revision": self.revision + 1}
        )
