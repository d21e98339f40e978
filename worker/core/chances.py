"""What a policy is given, and what it gives back."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from schemas.campaign import Campaign, Goal
from worker.core.context import Attributes, Viewer
from worker.core.table import Floats, Ints, Mask


class Scope(NamedTuple):
    """What a policy is to choose among and by, in one version of a campaign."""

    active: Ints
    """The numbers of the arms that are not paused."""
    attributes: Attributes
    hints: dict[str, Any]
    """Where the policy's last fit ended its searches, so that the next can start from there."""
    goal: Goal = "clicks"
    rest: Callable[[], None] = lambda: None
    """A long fit calls this between its steps, so that decisions can have the processor."""

    @classmethod
    def of(cls, campaign: Campaign) -> Self:
        active = np.array(campaign.active, np.int64)
        return cls(active, Attributes(campaign.context), {}, campaign.goal)


class Chances(NamedTuple):
    """A column for each active arm. One row for all the impressions, or a row for each."""

    probabilities: Floats
    weights: Ints | None = None
    """Of a show, if the policy tells viewers apart. A row for each impression."""


Fit = Callable[[Mask, Sequence[Viewer]], Chances]
"""A fitted policy: from the eligible arms and the viewers of some impressions, to their chances.

The eligible arms are one row for all the impressions, or a row for each, and no row is empty.
"""


def even_split(eligible: Mask, viewers: Sequence[Viewer] = ()) -> Chances:
    return Chances(eligible / eligible.sum(axis=-1, keepdims=True))
