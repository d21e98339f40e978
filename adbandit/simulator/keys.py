"""The kinds of value that a scenario's keys take."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from schemas.limits import MAX_WINDOW_MS

# These are far above any use, and keep sums and products from overflowing.
LAST_TICK = 10**15
_LARGEST = 1e15

Share = Annotated[float, Field(ge=0, le=1)]
TickNumber = Annotated[int, Field(ge=0, le=LAST_TICK)]
Factor = Annotated[float, Field(ge=0, le=_LARGEST)]
Size = Annotated[float, Field(gt=0, le=_LARGEST)]
"""Relative to others of its kind."""
Spread = Annotated[float, Field(ge=0, le=3)]
"""The standard deviation of the logarithm of a random factor."""
Window = Annotated[float, Field(ge=0.001, le=MAX_WINDOW_MS // 1000)]


class Strict(BaseModel):
    # A misspelt key would otherwise simulate something else without a word.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
