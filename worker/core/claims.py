"""What has been proven of a campaign so far, which stands until the evidence contradicts it.

The counts alone cannot tell that. Old periods are merged, so they no longer show that a test was
once passed. Arms are numbers, and times are the epoch second of the latest show.
"""

from collections.abc import Callable
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from schemas.campaign import Campaign, Goal


class Lift(NamedTuple):
    """The campaign's rate over that of an even split, less one, with its range."""

    value: float
    low: float
    high: float
    earned: float
    """Of the goal, by the shows that it was measured on."""
    is_from_holdout: bool
    """If not, it rests on the model of the ads."""

    def gain_at(self, lift: float) -> float:
        return self.earned * lift / (1 + lift)


class Withdrawal(NamedTuple):
    """Why an ad is no longer the winner."""

    arm: int
    at: int
    other: int | None = None
    """An ad that it has not beaten. None if the winner has stopped running."""
    is_overtaken: bool = False
    """Whether that ad has done better, and is not merely new to the contest."""


class Claims(BaseModel):
    model_config = ConfigDict(frozen=True)

    goal: Goal = "clicks"
    """The claims lapse when the campaign gets another."""
    beaten_by: dict[int, int] = {}
    """For each ad that was proven worse than another, that other ad."""
    winner: int | None = None
    winner_since: int | None = None
    winner_withdrawn: Withdrawal | None = None
    tie: list[int] = []
    """The ads that are not beaten, once they are proven to be about equally good."""
    lift: Lift | None = None
    """The latest one whose range was above zero."""
    lift_withdrawn_at: int | None = None

    @property
    def highest_arm(self) -> int:
        withdrawn = self.winner_withdrawn or Withdrawal(0, 0)
        named = *self.beaten_by, *self.beaten_by.values(), *self.tie, self.winner or 0
        return max(withdrawn.arm, withdrawn.other or 0, *named)


NO_CLAIMS = Claims()

KeepClaims = Callable[[Campaign, Claims, Claims], None]
"""It takes the claims that a verdict started from, and stores those that it found."""


def keep_nothing(*_: object) -> None:
    """For a tally that is judged only once."""
