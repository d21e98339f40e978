"""When an ad runs, and how much traffic it is promised."""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from schemas.times import Moment, rfc3339

# Shares such as 0.1, 0.2 and 0.7 add up to a little more than 1 in floating point.
_ROUNDING = 1e-9


class Flight(BaseModel):
    """When an ad runs, and the share of the draws that it is promised meanwhile."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    starts: Moment | None = Field(None, description="It is not shown before this.")
    ends: Moment | None = Field(None, description="It is not shown from this time on.")
    min_share: Annotated[float, Field(ge=0, le=1, strict=True)] = Field(
        0.0, description="Its least chance in each draw for which it is eligible."
    )

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.ends is not None and self.ends <= (self.starts or 0):
            raise ValueError("ends: must be later than starts")
        return self

    def runs_at(self, ms: int) -> bool:
        return (self.starts or 0) <= ms < (self.ends or math.inf)

    def status_at(self, ms: int) -> Literal["waiting", "running", "over"]:
        if self.runs_at(ms):
            return "running"
        return "waiting" if ms < (self.starts or 0) else "over"


NO_FLIGHT = Flight()
"""It always runs, and is promised nothing."""


def unchanged_around(flights: Iterable[Flight], ms: int) -> tuple[float, float]:
    """From when until when the same flights run as at this time."""
    times = [time for flight in flights for time in (flight.starts, flight.ends) if time]
    return (
        max((time for time in times if time <= ms), default=-math.inf),
        min((time for time in times if time > ms), default=math.inf),
    )


def require_shares_fit(flights: Mapping[str, Flight]) -> None:
    """The shares of the flights that run together may add up to 1 at most."""
    promised = {arm: flight for arm, flight in flights.items() if flight.min_share}
    steps = [(flight.starts or 0, flight.min_share) for flight in promised.values()]
    steps += [(flight.ends, -flight.min_share) for flight in promised.values() if flight.ends]
    total = 0.0
    for time, share in sorted(steps):
        if (total := total + share) > 1 + _ROUNDING:
            running = {arm: f.min_share for arm, f in promised.items() if f.runs_at(time)}
            names = ", ".join(map(repr, [*running][:5])) + " and others" * (len(running) > 5)
            when = f" from {rfc3339(time)}" if time else ""
            if ends := [end for arm in running if (end := promised[arm].ends)]:
                when += f" until {rfc3339(min(ends))}"
            raise ValueError(
                f"flights: the min_share of {names} add up to {sum(running.values()):g}{when}, "
                "which is more than all the traffic. Lower a share, or keep the flights apart"
            )
