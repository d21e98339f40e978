"""The impressions that await their decisions."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from pydantic_core import from_json

from adbandit.gateway import metrics
from adbandit.gateway.answers import RefusedError
from adbandit.gateway.bodies import Bodies, Event
from adbandit.gateway.sender import Sender
from schemas.errors import UserError
from worker.kafka.types import Record


class Decided(NamedTuple):
    record: bytes
    has_ad: bool


class _Wait:
    """For one impression. Callers that ask for the same one at the same time share it."""

    __slots__ = ("callers", "delivered", "outcome", "timer")

    def __init__(self, loop: asyncio.AbstractEventLoop, seconds: float) -> None:
        self.outcome: asyncio.Future[Decided | UserError | None] = loop.create_future()
        self.timer = loop.call_later(seconds, self.end, None)
        self.callers, self.delivered = 0, False

    def end(self, outcome: Decided | UserError | None) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)

    def end_if_refused(self, refusal: UserError | None) -> None:
        if refusal:
            self.end(refusal)


class Pending:
    def __init__(self, sender: Sender, bodies: Bodies, deadline_seconds: float) -> None:
        self._sender, self._bodies, self._deadline = sender, bodies, deadline_seconds
        self._loop = asyncio.get_running_loop()
        self.by_id: dict[bytes | None, dict[str, _Wait]] = {}
        """And then by campaign, since an id is unique only within one."""

    async def decide(self, impression: Event, is_gone: Callable[[], bool]) -> Decided | None:
        """None after the deadline. An ad that no caller gets is taken back with `not_shown`."""
        key, campaign = impression.impression_id.encode(), impression.campaign
        waits = self.by_id.setdefault(key, {})
        if not (wait := waits.get(campaign)):
            wait = waits[campaign] = _Wait(self._loop, self._deadline)
            self._sender.send("impressions", [impression.record], wait.end_if_refused)
        wait.callers += 1
        may_be_counted, cause = True, "deadline"
        try:
            outcome = await wait.outcome
            if isinstance(outcome, UserError):
                may_be_counted = False
                raise RefusedError("unavailable", str(outcome))
            if outcome:
                may_be_counted, cause = outcome.has_ad, "caller_gone"
                wait.delivered |= not is_gone()
            return outcome
        finally:
            wait.callers -= 1
            if not wait.callers:
                wait.timer.cancel()
                del waits[campaign]
                if not waits:
                    del self.by_id[key]
                if may_be_counted and not wait.delivered:
                    metrics.NOT_SHOWN.labels(cause).inc()
                    self._sender.send("feedback", [self._bodies.not_shown(impression)])

    def take(self, records: list[Record]) -> None:
        """A decision can come twice, or after its deadline. Then nobody waits for it."""
        for record in records:
            if (waits := self.by_id.get(record.key)) and record.value:
                decision = from_json(record.value)
                if wait := waits.get(decision["campaign"]):
                    wait.end(Decided(record.value, decision["arm"] is not None))
