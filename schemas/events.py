"""The records on the impression, decision, feedback and dead-letter topics."""

from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, GetPydanticSchema
from pydantic_core import core_schema

from schemas.campaign import PolicyName
from schemas.limits import MAX_ARMS
from schemas.values import Id, Name, Word

NO_ELIGIBLE_ARM = "no_eligible_arm"

Reason = Literal[
    "invalid_json",
    "invalid_field",
    "not_utf8",
    "tombstone",
    "too_large",
    "unknown_campaign",
    "unsupported_format",
]

_NONE_IF_INVALID = GetPydanticSchema(
    lambda type_, handler: core_schema.with_default_schema(
        handler(type_), default=None, on_error="default"
    )
)
# Leaves `3`, `3.0` and `"3"` as they were, and keeps `true` from being read as 1.
_AS_TEXT = BeforeValidator(str)


class Event(BaseModel):
    impression_id: Id = Field(description="Unique within the campaign, and case-sensitive.")
    campaign: Name
    # In the value and not a header, because reading odd headers can crash confluent-kafka.
    adbandit_first_appended_ms: Annotated[int, Field(gt=0)] | None = Field(
        None, description="Added by `dead-letters retry`: when the record first reached Kafka."
    )


class Impression(Event):
    """A request for an ad."""

    eligible_arms: Annotated[list[Name], Field(max_length=MAX_ARMS, fail_fast=True)] | None = Field(
        None, description="Choose among these only. Names that the campaign lacks are ignored."
    )
    segment: Annotated[Word | None, _NONE_IF_INVALID] = Field(
        None, description="The audience, such as a country or device."
    )
    context: Annotated[dict[str, Any] | None, _NONE_IF_INVALID] = Field(
        None, description="The viewer's attributes. Those that the campaign lacks are dropped."
    )
    reply_partition: Annotated[int, Field(ge=0), _AS_TEXT] | None = Field(
        None, description="The partition of the decisions topic that gets the answer."
    )


class Feedback(Event):
    """A click, or word that the ad was never shown."""

    type: Word | None = Field(
        None, description="`click` (the default) or `not_shown`. Others are skipped and counted."
    )
    reward: Any = Field(None, description="If false or zero, this is a miss and is skipped.")
    clicked: Any = Field(None, description="If false or zero, this is a miss and is skipped.")
    timestamp: Any = Field(
        None,
        description="When it happened: RFC 3339 with a zone, or an epoch number in seconds, "
        "milliseconds, microseconds or nanoseconds. The default is the time of arrival.",
    )


class Position(BaseModel):
    """A place in a topic."""

    partition: int
    offset: int


class Decision(BaseModel):
    """The answer to an impression, keyed by its id."""

    impression_id: str
    campaign: str
    arm: str | None = Field(description="The ad to show, or null with a `reason`.")
    probability: float | None = Field(description="The chance with which this arm was drawn.")
    policy: PolicyName
    decided_at: AwareDatetime = Field(description="By the clock of Redis.")
    reason: Literal["no_eligible_arm", "already_answered", "redis_full", "in_repair"] | None = None
    stale: bool = Field(description="The impression waited past `max_age`, and is not counted.")
    holdout: bool = Field(description="Drawn by an even split, to measure the lift.")
    segment: str | None = Field(description="The segment that it is counted under.")
    context: dict[str, str] = Field({}, description="The values that it is counted under.")
    weight: float = Field(
        1, description="How much likelier this viewer seemed to click this ad than the average one."
    )
    rival: str | None = Field(
        None,
        description="If not all ads were eligible: a second draw, among the other eligible ads. "
        "It is the same as `arm` if none had a chance.",
    )
    lineup: Annotated[int, Field(ge=0, le=255)] = Field(
        0,
        description="If some ads were paused and all the others eligible: a hash of which were "
        "active. Such decisions are compared only with those that have the same number.",
    )
    not_shown: bool = Field(description="The caller had already reported `not_shown`.")
    generation: int = Field(description="Differs when a campaign is deleted and created again.")
    feedback_from: AwareDatetime = Field(description="Earlier feedback is not about this decision.")
    window_ends_at: AwareDatetime = Field(description="A click after this is late.")
    source: Position = Field(description="Where the impression was first read.")


class Origin(Position):
    """A record's place in Kafka."""

    topic: str


class DeadLetter(BaseModel):
    """An input record that could not be used."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    reason: Reason
    detail: str = Field(description="What is wrong, with the field where there is one.")
    source: Origin
    appended_at_ms: int = Field(description="When it first reached Kafka.")
    key: bytes | None = Field(description="In base64url.")
    value: bytes | None = Field(description="In base64url.")
    size: int = Field(description="Bytes in the original value.")
    truncated: bool = Field(description="It was too large to copy whole. `source` has the rest.")
