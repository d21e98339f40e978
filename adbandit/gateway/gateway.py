"""What `/decide` and `/feedback` do, apart from HTTP."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress

from adbandit.gateway import metrics
from adbandit.gateway.answers import NoDecision, RefusedError
from adbandit.gateway.bodies import Bodies
from adbandit.gateway.directory import Directory
from adbandit.gateway.listener import Listener
from adbandit.gateway.pending import Pending
from adbandit.gateway.sender import MAX_UNSENT_BYTES, Sender
from adbandit.gateway.threads import Threads
from schemas.errors import UserError
from schemas.reading.parser import SLOT_ZERO, ParsedFeedback
from schemas.settings import Settings
from schemas.times import parse_duration

log = logging.getLogger("worker.gateway")

KAFKA_PATIENCE_SECONDS = 5
_LAST_RECORDS_SECONDS = 15
_TICK_SECONDS = 0.02
# A long list of feedback must not hold up the requests that have a deadline.
_EVENTS_PER_TURN = 50
# A list takes over ten times its size while it is read, so the long ones take turns.
_LONG_LIST_BYTES = 4096
# However short the deadline is, Kafka gets this long to say which campaigns there are.
_SHORTEST_LOOKUP_SECONDS = 0.2


class Gateway:
    def __init__(self, settings: Settings) -> None:
        self.threads = threads = Threads()
        self.deadline_seconds = parse_duration(settings.gateway_deadline) / 1000
        self._settings, self._bodies = settings, Bodies(settings)
        self._reading_a_list = asyncio.Lock()
        self._directory = directory = Directory(settings, threads)
        self._sender = Sender(settings, threads, directory)
        self._pending = pending = Pending(self._sender, self._bodies)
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
        campaign, seconds = impression.campaign, self.deadline_seconds
        self._require_room()
        if campaign not in self._directory.campaigns:
            began = time.monotonic()
            await self._look_up_campaigns(max(seconds, _SHORTEST_LOOKUP_SECONDS))
            seconds -= time.monotonic() - began
        if not (definition := self._directory.campaigns.get(campaign)):
            raise _no_campaign(self._settings.impression_fields.get("campaign"), campaign)
        answer = await self._pending.decide(impression, definition.generation, seconds, is_gone)
        if isinstance(answer, bytes):
            return answer
        names = {"impression_id": impression.impression_id, "campaign": campaign}
        no_ad = NoDecision(**names, arm=None, probability=None, reason=answer)
        return no_ad.model_dump_json().encode()

    async def feedback(self, body: bytes) -> int:
        """How many events Kafka has taken. If any is bad, none is sent."""
        async with self._reading_a_list if len(body) > _LONG_LIST_BYTES else nullcontext():
            records, named = await self._read_feedback(body)
        self._require_room()
        if self._settings.unknown_campaigns != "ignore":
            await self._require_campaigns(named)
        receipt: asyncio.Future[UserError | None] = asyncio.get_running_loop().create_future()
        self._sender.send("feedback", records, receipt.set_result)
        await asyncio.wait([receipt], timeout=KAFKA_PATIENCE_SECONDS)
        if not receipt.done():
            raise RefusedError("unavailable", "Kafka has not confirmed the events: send them again")
        if refusal := receipt.result():
            raise RefusedError("unavailable", str(refusal))
        metrics.FEEDBACK.inc(len(records))
        return len(records)

    async def _read_feedback(self, body: bytes) -> tuple[list[bytes], dict[str, str]]:
        """The records, and each campaign with the prefix of the first event that names it."""
        records: list[bytes] = []
        named: dict[str, str] = {}
        for prefix, event, record in self._bodies.feedback(body):
            self._require_countable(event, record, prefix)
            records.append(record)
            # An event that is only skipped, such as a view, has no id and may name any campaign.
            if event.impression_id:
                named.setdefault(event.campaign, prefix)
            if len(records) % _EVENTS_PER_TURN == 0:
                await asyncio.sleep(0)
        return records, named

    def _require_countable(self, event: ParsedFeedback, record: bytes, prefix: str) -> None:
        campaign = self._directory.campaigns.get(event.campaign)
        if flaw := event.flaw(campaign):
            # The sender's other slots are accepted, and go to the wrong ads. `stats` can warn of
            # that once a worker has refused this one too. A list stays all or nothing.
            if event.cause == SLOT_ZERO and campaign and not prefix:
                self._require_room()
                self._sender.send("feedback", [record])
            raise RefusedError("invalid_field", prefix + flaw)

    def _require_room(self) -> None:
        if reason := self.why_not_ready():
            raise RefusedError("unavailable", reason)
        if self._sender.unsent_bytes > MAX_UNSENT_BYTES:
            raise RefusedError("overloaded", "records come faster than Kafka takes them")

    async def _require_campaigns(self, named: dict[str, str]) -> None:
        if not named.keys() <= self._directory.campaigns.keys():
            await self._look_up_campaigns(KAFKA_PATIENCE_SECONDS)
        for name, prefix in named.items():
            if name not in self._directory.campaigns:
                raise _no_campaign(self._settings.feedback_fields.get("campaign"), name, prefix)

    async def _look_up_campaigns(self, seconds: float) -> None:
        """One may have been created a moment ago, so Kafka is asked before it counts as unknown."""
        try:
            await asyncio.wait_for(self._directory.refresh(), seconds)
        except TimeoutError:
            detail = "the campaign is new or unknown, and Kafka has not said which in time"
            raise RefusedError("unavailable", detail) from None
        self._require_room()


def _no_campaign(path: str | None, name: str, prefix: str = "") -> RefusedError:
    detail = f"{prefix}{path or 'campaign'}: there is no campaign {name!r}"
    return RefusedError("unknown_campaign", detail)
