"""Where a sender's events keep their fields, and which words they use."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, model_validator

from schemas.values import Name

Words = Annotated[
    list[str],
    BeforeValidator(lambda v: [w.strip() for w in v.split(",")] if isinstance(v, str) else v),
]
ImpressionField = Literal[
    "impression_id",
    "campaign",
    "eligible_arms",
    "segment",
    "context",
    "user_id",
    "slots",
    "reply_partition",
]
FeedbackField = Literal[
    "impression_id",
    "campaign",
    "type",
    "timestamp",
    "reward",
    "clicked",
    "slot",
    "arm",
    "event_id",
    "value",
    "currency",
]


class EventFormat(BaseModel):
    impression_fields: dict[ImpressionField, str] = {}
    feedback_fields: dict[FeedbackField, str] = {}
    default_campaign: Name | None = None
    click_types: Words = ["click"]
    not_shown_types: Words = ["not_shown"]
    conversion_types: Words = ["conversion"]

    @model_validator(mode="after")
    def _one_meaning_per_word(self) -> Self:
        if both := set(folded(self.click_types)) & set(folded(self.not_shown_types)):
            raise ValueError(f"{min(both)!r} is both a click type and a not_shown type")
        # The default word gives way, so that a sender can have its conversions counted as clicks.
        own_words = set(folded(self.conversion_types)) - {"conversion"}
        if both := own_words & set(folded([*self.click_types, *self.not_shown_types])):
            raise ValueError(
                f"{min(both)!r} is both a conversion type and a click or not_shown type"
            )
        return self


def folded(words: Iterable[str]) -> list[str]:
    return [word.casefold() for word in words]


def routes(path: str) -> Iterator[list[str | int]]:
    """Each way to follow a dotted path, the most nested first.

    A dot may lead into an object or be part of a key, and a number may be an index or a key.
    """
    parts = path.split(".")
    for length in range(1, len(parts)):
        for step, *rest in routes(".".join(parts[length:])):
            if str(step).isdecimal():
                yield [".".join(parts[:length]), int(step), *rest]
            yield [".".join(parts[:length]), step, *rest]
    yield [path]
