"""What a policy is given, and what it gives back."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from schemas.campaign import Campaign
from worker.core.context import Attributes, Viewer
from worker.core.table import Floats, Ints, Mask

LOWEST_WEIGHT = 0.2
"""A sum of effects can come out at zero or less, which no rate is."""


class Scope(NamedTuple):
    """What a policy is to choose among and by, in a campaign as it runs at some time."""

    campaign: Campaign
    active: Ints
    """The numbers of the arms that are not paused."""
    attributes: Attributes
    hints: dict[str, Any]
    """Where the policy's last fit ended its searches, so that the next can start from there."""

    @classmethod
    def of(cls, campaign: Campaign) -> Self:
        return cls(campaign, np.array(campaign.active, np.int64), Attributes(campaign.context), {})


class Chances(NamedTuple):
    """A column for each active arm. One row for all the viewers, or a row for each."""

    probabilities: Floats
    weights: Floats | None = None
    """If the policy tells viewers apart: how much likelier each is to click than the average."""


Fit = Callable[[Mask, Sequence[Viewer]], Chances]
"""A fitted policy: from the eligible arms and the viewers of some impressions, to their chances.

The eligible arms are one row for all the viewers, or a row for each, and no row is empty.
"""


def evenly(eligible: Mask, share: float = 1) -> Floats:
    """Divides a share among each row's eligible arms."""
    count = (
        eligible.sum(axis=1, keepdims=True) if eligible.ndim == 2 else np.count_nonzero(eligible)
    )
    shares: Floats = eligible * (share / count)
    return shares
