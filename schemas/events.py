"""The records on the impression, decision, feedback and dead-letter topics."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import core_schema

from schemas.campaign import PolicyName
from schemas.limits import MAX_ARMS, MAX_SLOTS
from schemas.money import Money
from schemas.values import Id, Name, UserId, Word

NO_ELIGIBLE_ARM = "no_eligible_arm"

Reason = Literal[
    "invalid_json",
    "invalid_field",
    "not_utf8",
    "tombstone",
    "too_large",
    "undecodable",
    "unknown_campaign",
    "unknown_schema",
    "unsupported_format",
]

_NONE_IF_INVALID = GetPydanticSchema(
    lambda type_, handler: core_schema.with_default_schema(
        handler(type_), default=None, on_error="default"
    )
)
# Leaves `3`, `3.0` and `"3"` as they were, and keeps `true` from being read as 1.
_AS_TEXT = BeforeValidator(str)
Slot = Annotated[int, Field(ge=1, le=MAX_SLOTS), _AS_TEXT]
# Many more forms are read, but a flag that is null is not the same as one that is absent.
_Flag = Annotated[
    Any,
    Field(default_factory=lambda: None),
    WithJsonSchema(
        {"anyOf": [{"type": "boolean"}, {"type": "integer"}, {"type": "number", "minimum": 1}]}
    ),
]
_RANGE = "[0-9]{1,5}(-[0-9]{1,5})?"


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
    user_id: Annotated[UserId | None, _NONE_IF_INVALID] = Field(
        None, description="The same user keeps the same ad. It is never stored."
    )
    slots: Slot | None = Field(None, description="How many different ads; 1 by default.")
    reply_partition: Annotated[int, Field(ge=0), _AS_TEXT] | None = Field(
        None, description="The partition of the decisions topic that gets the answer."
    )


class Feedback(Event):
    """A click, an order, or word that the ad was never shown."""

    type: Word | None = Field(
        None,
        description="`click` (the default), `conversion` or `not_shown`. Others are skipped and "
        "counted.",
    )
    slot: Slot | None = Field(
        None, description="Which of several ads, from 1. Without it, `not_shown` is for all."
    )
    arm: Name | None = Field(None, description="The ad that is meant, in place of `slot`.")
    event_id: Id | None = Field(
        None, description="Of a conversion. Each counts once per impression, and so does none."
    )
    value: Money | None = Field(None, description="Of a conversion, in the campaign's currency.")
    currency: Annotated[Any, WithJsonSchema({"type": "string"})] = Field(
        None, description="Of the `value`, such as EUR."
    )
    reward: _Flag = Field(description="If false or zero, this is a miss and is skipped.")
    clicked: _Flag = Field(description="The same, but it says nothing about a conversion.")
    timestamp: Any = Field(
        None,
        description="When it happened: RFC 3339 with a zone, or an epoch number in seconds, "
        "milliseconds, microseconds or nanoseconds. The default is the time of arrival.",
    )


class Position(BaseModel):
    """A record in a topic, by its partition and offset."""

    partition: int
    offset: int


class Decision(BaseModel):
    """The answer to an impression, keyed by its id."""

    impression_id: str
    campaign: str
    arm: str | None = Field(description="The ad to show, or null with a `reason`.")
    probability: float | None = Field(description="The chance with which this arm was drawn.")
    arms: list[str] | None = Field(None, description="With `slots` over 1: the ads, in order.")
    probabilities: list[float] | None = Field(
        None, description="With `arms`: the chance of each draw, given the ads before it."
    )
    needs_slot: bool = Field(
        False,
        description="With `arms`: feedback must say which ad it means. If this is absent, as it "
        "is in the decisions of 0.2.0, feedback that does not is for the first.",
    )
    policy: PolicyName
    decided_at: AwareDatetime = Field(description="By the clock of Redis.")
    reason: Literal["no_eligible_arm", "already_answered", "redis_full", "in_repair"] | None = None
    stale: bool = Field(description="The impression waited past `max_age`, and is not counted.")
    holdout: bool = Field(description="Drawn by an even split, to measure the lift.")
    agreed: bool = Field(
        False, description="In the holdout: the policy, asked as well, drew the same first ad."
    )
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
    weights: list[float] | None = Field(None, description="With `arms`: each slot's `weight`.")
    rivals: list[str] | None = Field(None, description="With `arms`: each slot's `rival`.")
    eligible: Annotated[str, Field(pattern=f"^{_RANGE}(,{_RANGE})*$")] | None = Field(
        None,
        description="The ads that the first slot was drawn among, such as `0-4,7`, each by its "
        "index in the campaign's `arms`, from 0. A repeat of a decision may lack it.",
    )
    eligible_key: str | None = Field(
        None,
        description="Stands for a long `eligible`, which only some of the campaign's decisions "
        "with this key have.",
    )
    cohort: Annotated[int, Field(ge=0, le=255)] = Field(
        0,
        description="With a `user_id`: one of 32 groups of users. How much the groups differ "
        "tells how far returning users widen the intervals.",
    )
    lineup: Annotated[int, Field(ge=0, le=255)] = Field(
        0,
        description="If some ads were paused and all the others eligible: a hash of which were "
        "active. Such decisions are compared only with those that have the same number.",
    )
    not_shown: bool = Field(description="The caller had already reported `not_shown`.")
    not_shown_slots: list[int] = Field([], description="If it had done so for only some slots.")
    generation: int = Field(description="Differs when a campaign is deleted and created again.")
    feedback_from: AwareDatetime = Field(description="Earlier feedback is not about this decision.")
    window_ends_at: AwareDatetime = Field(description="A click after this is late.")
    conversion_window_ends_at: AwareDatetime | None = Field(
        None, description="If conversions count: until when, for an ad that was clicked."
    )
    source: Position = Field(description="Where the impression was first read.")

    @model_validator(mode="after")
    def _one_of_each_per_slot(self) -> Self:
        lists = self.arms, self.probabilities or [], self.weights, self.rivals
        if any(lists) and {len(each) for each in lists if each is not None} != {
            len(self.arms or ())
        }:
            raise ValueError("probabilities, weights and rivals must be as long as arms")
        return self


class Origin(Position):
    """Where a record is in Kafka."""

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
    skipped: bool = Field(
        False, description="Feedback that its campaign has also counted as skipped."
    )
