"""What `/decide` and `/feedback` do, apart from HTTP."""

import asyncio
import logging
from collections.abc import Callable, Collection
from contextlib import suppress

from adbandit.gateway import metrics
from adbandit.gateway.answers import NoDecision, RefusedError
from adbandit.gateway.bodies import Bodies
from adbandit.gateway.directory import Directory
from adbandit.gateway.listener import Listener
from adbandit.gateway.pending import Pending
from adbandit.gateway.sender import MAX_UNSENT_BYTES, Sender
from adbandit.gateway.threads import Threads
from schemas.errors import UserError
from schemas.settings import Settings
from schemas.values import parse_duration

log = logging.getLogger("worker.gateway")

KAFKA_PATIENCE_SECONDS = 5
_LAST_RECORDS_SECONDS = 15
_TICK_SECONDS = 0.02
# A long list of feedback must not hold up the requests that have a deadline.
_EVENTS_PER_TURN = 50


class Gateway:
    def __init__(self, settings: Settings) -> None:
        self.threads = threads = Threads()
        self.deadline_seconds = parse_duration(settings.gateway_deadline) / 1000
        self._bodies = Bodies(settings)
        self._directory = directory = Directory(settings, threads)
        self._sender = Sender(settings, threads, directory)
        self._pending = pending = Pending(self._sender, self._bodies, self.deadline_seconds)
        self._listener = Listener(settings, threads, directory, pending.by_id, pending.take)
        metrics.UNSENT.set_function(lambda: self._sender.unsent)

    async def open(self) -> None:
        """Returns once it is ready, or has found out why it cannot be."""
        for part in (self._directory, self._sender, self._listener):
            self.threads.start(part.run)
        while self.why_not_ready() and not (self.threads.trouble.reason or self.threads.failure):
            await asyncio.sleep(_TICK_SECONDS)

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_RECORDS_SECONDS):
                while self._sender.unsent:
                    await asyncio.sleep(_TICK_SECONDS)
        if self._sender.unsent:
            log.warning("Kafka may not have the last %d records", self._sender.unsent)
        await asyncio.to_thread(self.threads.close)

    def why_not_ready(self) -> str | None:
        is_open = self._sender.has_connected and self._listener.partition is not None
        trouble = self.threads.trouble.reason or self._sender.why_stalled()
        return trouble or (None if is_open else "the gateway is connecting to Kafka")

    async def decide(self, body: bytes, is_gone: Callable[[], bool]) -> bytes:
        impression = self._bodies.impression(body, self._listener.partition or 0)
        self._require_room()
        if impression.campaign not in self._directory.campaigns:
            await self._require_campaigns({impression.campaign})
        if decided := await self._pending.decide(impression, is_gone):
            return decided.record
        names = {"impression_id": impression.impression_id, "campaign": impression.campaign}
        answer = NoDecision(**names, arm=None, probability=None, reason="deadline")
        return answer.model_dump_json().encode()

    async def feedback(self, body: bytes) -> int:
        """How many events Kafka has taken. If any is bad, none is sent."""
        events = []
        for event in self._bodies.feedback(body):
            events.append(event)
            if len(events) % _EVENTS_PER_TURN == 0:
                await asyncio.sleep(0)
        self._require_room()
        # An event that is only skipped, such as a view, need not name a campaign.
        named = {event.campaign for event in events if event.impression_id}
        if not named <= self._directory.campaigns:
            await self._require_campaigns(named)
        receipt: asyncio.Future[UserError | None] = asyncio.get_running_loop().create_future()
        self._sender.send("feedback", [event.record for event in events], receipt.set_result)
        await asyncio.wait([receipt], timeout=KAFKA_PATIENCE_SECONDS)
        if not receipt.done():
            raise RefusedError("unavailable", "Kafka has not confirmed the events: send them again")
        if refusal := receipt.result():
            raise RefusedError("unavailable", str(refusal))
        metrics.FEEDBACK.inc(len(events))
        return len(events)

    def _require_room(self) -> None:
        if reason := self.why_not_ready():
            raise RefusedError("unavailable", reason)
        if self._sender.unsent_bytes > MAX_UNSENT_BYTES:
            raise RefusedError("overloaded", "records come faster than Kafka takes them")

    async def _require_campaigns(self, names: Collection[str]) -> None:
        """One may have been created a moment ago, so Kafka is asked before it counts as unknown."""
        try:
            await asyncio.wait_for(self._directory.refresh(), KAFKA_PATIENCE_SECONDS)
        except TimeoutError:
            raise RefusedError("unavailable", "Kafka has not listed the campaigns") from None
        self._require_room()
        if unknown := set(names) - self._directory.campaigns:
            detail = f"campaign: there is no campaign {min(unknown)!r}"
            raise RefusedError("unknown_campaign", detail)
