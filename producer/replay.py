"""Streaming a click file through the loop, with a bound on what is in flight."""

import heapq
import random
import time
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from producer.click_file import ClickFile, Viewer
from producer.link import Link
from schemas.errors import UnavailableError
from schemas.events import Decision

DEFAULT_IN_FLIGHT = 100
_LONGEST_POLL_SECONDS = 0.1
_GIVE_UP_SECONDS = 120


@dataclass(frozen=True)
class Pacing:
    in_flight: int = DEFAULT_IN_FLIGHT
    rate: float | None = None
    mean_click_delay: float = 0.0
    """In seconds. Delays are exponential."""
    seed: int | None = None


@dataclass
class Score:
    arms: list[str]
    rows: int
    answered: int = 0
    shown: Counter[str] = field(default_factory=Counter)
    clicks: Counter[str] = field(default_factory=Counter)
    possible: Counter[str] = field(default_factory=Counter)
    """Per ad, the clicks that showing it to every viewer would have won."""
    silent_seconds: float = 0.0
    """How long impressions have waited with no answer to any."""


class Replay:
    def __init__(
        self,
        clicks: ClickFile,
        link: Link,
        pacing: Pacing,
        wait_until_counted: Callable[[Mapping[int, int]], None],
    ) -> None:
        self.score = Score(clicks.arms, clicks.rows)
        self._viewers = iter(clicks)
        self._columns = {arm: column for column, arm in enumerate(clicks.arms)}
        self._link = link
        self._pacing = pacing
        self._wait_until_counted = wait_until_counted
        self._rng = random.Random(pacing.seed)
        # Each run has ids of its own, or the worker would take a second run for repeats.
        self._run_id = uuid.uuid4().hex[:12]
        self._sent = 0
        self._next_send_at = 0.0
        self._waiting: dict[str, Viewer] = {}
        self._clicks_due: list[tuple[float, str]] = []

    def run(self, on_progress: Callable[[Score], None]) -> Score:
        score, heard_at = self.score, time.monotonic()
        while score.answered < score.rows or self._clicks_due:
            self._send_impressions()
            answered = score.answered
            for decision in self._link.decisions(self._time_to_next_send()):
                self._show(decision)
            self._send_clicks()
            if score.answered > answered or not self._waiting:
                heard_at = time.monotonic()
            score.silent_seconds = time.monotonic() - heard_at
            if score.silent_seconds > _GIVE_UP_SECONDS:
                raise UnavailableError(f"no worker has answered for {_GIVE_UP_SECONDS} s")
            on_progress(score)
        self._wait_until_counted(self._link.confirm())
        return score

    def _may_send(self) -> bool:
        return self._sent < self.score.rows and len(self._waiting) < self._pacing.in_flight

    def _send_impressions(self) -> None:
        now = time.monotonic()
        while self._may_send() and self._next_send_at <= now:
            self._sent += 1
            impression_id = f"{self._run_id}-{self._sent}"
            self._waiting[impression_id] = next(self._viewers)
            self._link.send_impression(impression_id)
            if rate := self._pacing.rate:
                # After a delay it catches up only a little, so that it sends no burst.
                self._next_send_at = max(self._next_send_at or now, now - 0.05) + 1 / rate

    def _time_to_next_send(self) -> float:
        moments = [self._next_send_at] if self._may_send() else []
        moments += [due for due, _ in self._clicks_due[:1]]
        now = time.monotonic()
        return max(min([now + _LONGEST_POLL_SECONDS, *moments]) - now, 0.001)

    def _show(self, decision: Decision) -> None:
        viewer = self._waiting.pop(decision.impression_id, None)
        if viewer is None:
            return
        score, arm = self.score, decision.arm
        score.answered += 1
        score.possible.update(ad for ad, clicks in zip(score.arms, viewer, strict=True) if clicks)
        if arm is None:
            return
        score.shown[arm] += 1
        if arm in self._columns and viewer[self._columns[arm]]:
            score.clicks[arm] += 1
            delay = self._rng.expovariate(1) * self._pacing.mean_click_delay
            heapq.heappush(self._clicks_due, (time.monotonic() + delay, decision.impression_id))

    def _send_clicks(self) -> None:
        while self._clicks_due and self._clicks_due[0][0] <= time.monotonic():
            self._link.send_click(heapq.heappop(self._clicks_due)[1])
            if self._pacing.in_flight == 1:
                self._wait_until_counted(self._link.confirm())
