"""The impressions that await their decisions."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from pydantic_core import from_json

from adbandit.gateway import metrics
from adbandit.gateway.answers import NoAd, RefusedError
from adbandit.gateway.bodies import Bodies, ReadBody
from adbandit.gateway.recent import Recent
from adbandit.gateway.sender import Sender
from schemas.errors import UserError
from worker.kafka.types import Record


class Decided(NamedTuple):
    record: bytes
    has_ad: bool


class _Wait:
    """For one impression. Callers that ask for the same one at the same time share it."""

    __slots__ = ("callers", "outcome", "timer")

    def __init__(self, loop: asyncio.AbstractEventLoop, seconds: float) -> None:
        self.outcome: asyncio.Future[Decided | UserError | None] = loop.create_future()
        self.timer = loop.call_later(seconds, self.end, None)
        self.callers = 0

    def end(self, outcome: Decided | UserError | None) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)

    def end_if_refused(self, refusal: UserError | None) -> None:
        if refusal:
            self.end(refusal)


class Pending:
    def __init__(self, sender: Sender, bodies: Bodies) -> None:
        self._sender, self._bodies, self._recent = sender, bodies, Recent()
        self._loop = asyncio.get_running_loop()
        self.by_id: dict[bytes | None, dict[str, _Wait]] = {}
        """And then by campaign, since an id is unique only within one."""

    async def decide(
        self, impression: ReadBody, generation: int, seconds: float, is_gone: Callable[[], bool]
    ) -> bytes | NoAd:
        """The decision, or why there is none. An ad that no caller gets is taken back."""
        key, campaign = impression.impression_id.encode(), impression.campaign
        identity = key, campaign, generation
        if self._recent.fate(identity) == "taken_back":
            return "taken_back"
        waits = self.by_id.setdefault(key, {})
        if not (wait := waits.get(campaign)):
            wait = waits[campaign] = _Wait(self._loop, seconds)
            self._sender.send("impressions", [impression.record], wait.end_if_refused)
        wait.callers += 1
        may_be_counted, cause = True, "deadline"
        try:
            if (outcome := await wait.outcome) is None:
                return "deadline"
            if isinstance(outcome, UserError):
                may_be_counted = False
                raise RefusedError("unavailable", str(outcome))
            may_be_counted, cause = outcome.has_ad, "caller_gone"
            if outcome.has_ad and not is_gone():
                self._recent.note(identity, "delivered")
            return outcome.record
        finally:
            wait.callers -= 1
            if not wait.callers:
                self._forget(key, campaign)
                if may_be_counted and not self._recent.fate(identity):
                    self._recent.note(identity, "taken_back")
                    self._sender.send("feedback", [self._bodies.not_shown(impression)])
                    metrics.NOT_SHOWN.labels(cause).inc()

    def _forget(self, key: bytes, campaign: str) -> None:
        self.by_id[key].pop(campaign).timer.cancel()
        if not self.by_id[key]:
            del self.by_id[key]

    def take(self, records: list[Record]) -> None:
        """A decision can come twice, or after its deadline. Then nobody waits for it."""
        for record in records:
            if (waits := self.by_id.get(record.key)) and record.value:
                decision = from_json(record.value)
                if wait := waits.get(decision["campaign"]):
                    wait.end(Decided(record.value, decision["arm"] is not None))
