"""What the gateway itself answers, as opposed to the decisions that it passes on."""

from typing import Literal

from pydantic import BaseModel, Field

Reason = Literal[
    "invalid_json",
    "not_utf8",
    "unauthorized",
    "from_a_web_page",
    "unknown_campaign",
    "not_found",
    "wrong_method",
    "too_slow",
    "too_large",
    "invalid_field",
    "overloaded",
    "unavailable",
]

NoAd = Literal["deadline", "taken_back"]

STATUSES: dict[Reason, int] = {
    "invalid_json": 400,
    "not_utf8": 400,
    "unauthorized": 401,
    "from_a_web_page": 403,
    "unknown_campaign": 404,
    "not_found": 404,
    "wrong_method": 405,
    "too_slow": 408,
    "too_large": 413,
    "invalid_field": 422,
    "overloaded": 503,
    "unavailable": 503,
}


class RefusedError(Exception):
    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason: Reason = reason
        self.detail = detail


class Refusal(BaseModel):
    """Why a request was not carried out."""

    reason: Reason
    detail: str = Field(description="What is wrong, with the field where there is one.")


class NoDecision(BaseModel):
    """There is no ad for this request, and none is counted for it. Show your fallback."""

    impression_id: str
    campaign: str
    arm: None
    probability: None
    reason: NoAd = Field(
        description="No decision came in time, or none did when this id was asked for before."
    )


class Accepted(BaseModel):
    """Kafka has every event of the request."""

    accepted: int = Field(description="How many there were.")
