"""What reward a row that was not seen could hold. An interval has to allow for that row."""

from typing import NamedTuple, Self

import numpy as np

from adbandit.evaluate.interval import Sums, cressie_read
from adbandit.evaluate.log import Log
from worker.core.table import Floats

_FEWEST_ORDERS = 20
# An amount has no limit. The heaviest row and the largest order are each too rare to be expected
# together, so an interval allows for two things: a large order in the heaviest row, and in an
# ordinary row, one that is several times the largest so far.
_LARGE_QUANTILE, _BEYOND_THE_LARGEST = 0.9, 2


class _Side(NamedTuple):
    """The sizes of the gains, or of the losses."""

    large: float
    extreme: float

    @classmethod
    def of(cls, rewards: Floats) -> Self:
        if not len(amounts := rewards[rewards > 0]):
            return cls(0, 0)
        large = np.quantile(amounts, _LARGE_QUANTILE)
        return cls(float(large), _BEYOND_THE_LARGEST * float(amounts.max()))


class Rewards(NamedTuple):
    """Those of a whole log."""

    gains: _Side
    losses: _Side
    ceiling: float
    share: float
    """Of the rows that have a reward."""
    why_unknown: str | None = None

    @classmethod
    def of(cls, log: Log) -> Self:
        amounts = log.rewards[log.rewards != 0]
        share, why = len(amounts) / len(log), None
        if log.goal != "revenue" and (amounts == 1).all():
            return cls(_Side(1, 0), _Side(0, 0), 1, share)
        if log.goal == "revenue" and len(amounts) < _FEWEST_ORDERS:
            why = (
                f"It takes {_FEWEST_ORDERS} rows with revenue to tell how large an order can be, "
                f"and this log has {len(amounts)}."
            )
        return cls(_Side.of(amounts), _Side.of(-amounts), np.inf, share, why)

    def interval(self, sums: Sums, weights: Floats, heaviest: float = 1) -> tuple[float, float]:
        """It holds the self-normalised estimate. A row may be as heavy as any of these."""
        heaviest = max(heaviest, float(weights.max()))
        ordinary = sums.w / np.count_nonzero(weights) / heaviest
        loss, gain = (side.large + side.extreme * ordinary for side in (self.losses, self.gains))
        low, high = cressie_read(sums, heaviest, -loss, gain)
        floor, value = -np.inf if loss else 0.0, sums.self_normalised
        return float(min(max(low, floor), value)), float(max(min(high, self.ceiling), value))
