"""Streaming visits through the loop, with a bound on what is in flight."""

import heapq
import itertools
import random
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from producer.link import KafkaLink
from producer.visit import Event, Visit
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
    later_rate: tuple[int, float] | None = None
    """A number of impressions, and the rate once that many are sent."""

    def rate_after(self, sent: int) -> float | None:
        if self.later_rate and sent >= self.later_rate[0]:
            return self.later_rate[1]
        return self.rate


@dataclass
class Score:
    arms: list[str]
    rows: int | None
    """None if the play has no end."""
    answered: int = 0
    shown: Counter[str] = field(default_factory=Counter)
    clicks: Counter[str] = field(default_factory=Counter)
    possible: Counter[str] = field(default_factory=Counter)
    """Per ad, the clicks that showing it to every viewer would have won."""
    silent_seconds: float = 0.0
    """How long impressions have waited with no answer to any."""

    def has_more_than(self, rows: int) -> bool:
        return self.rows is None or self.rows > rows


class Replay:
    def __init__(
        self,
        visits: Iterable[Visit],
        score: Score,
        link: KafkaLink,
        pacing: Pacing,
        wait_until_counted: Callable[[Mapping[int, int]], None],
    ) -> None:
        """`score` says how many of the visits to play, and gets the results."""
        self.score = score
        self._visits = iter(visits)
        self._link = link
        self._pacing = pacing
        self._wait_until_counted = wait_until_counted
        self._rng = random.Random(pacing.seed)
        # Each run has ids of its own, or the worker would take a second run for repeats.
        self._run_id = uuid.uuid4().hex[:12]
        self._sent = 0
        self._next_send_at = 0.0
        self._waiting: dict[str, Visit] = {}
        self._feedback_due: list[tuple[float, int, str, Event]] = []
        self._turns = itertools.count()

    def run(self, on_progress: Callable[[Score], None]) -> Score:
        score, heard_at = self.score, time.monotonic()
        while score.has_more_than(score.answered) or self._feedback_due:
            self._send_impressions()
            answered = score.answered
            for decision in self._link.decisions(self._time_to_next_send()):
                self._show(decision)
            self._send_feedback()
            if score.answered > answered or not self._waiting:
                heard_at = time.monotonic()
            score.silent_seconds = time.monotonic() - heard_at
            if score.silent_seconds > _GIVE_UP_SECONDS:
                raise UnavailableError(f"no worker has answered for {_GIVE_UP_SECONDS} s")
            on_progress(score)
        self._wait_until_counted(self._link.confirm())
        return score

    def _may_send(self) -> bool:
        return self.score.has_more_than(self._sent) and len(self._waiting) < self._pacing.in_flight

    def _send_impressions(self) -> None:
        now = time.monotonic()
        while self._may_send() and self._next_send_at <= now:
            self._sent += 1
            impression_id = f"{self._run_id}-{self._sent}"
            self._waiting[impression_id] = visit = next(self._visits)
            self._link.send_impression(impression_id, visit.impression)
            if rate := self._pacing.rate_after(self._sent):
                # After a delay it catches up only a little, so that it sends no burst.
                self._next_send_at = max(self._next_send_at or now, now - 0.05) + 1 / rate

    def _time_to_next_send(self) -> float:
        moments = [self._next_send_at] if self._may_send() else []
        moments += [due for due, *_ in self._feedback_due[:1]]
        now = time.monotonic()
        return max(min([now + _LONGEST_POLL_SECONDS, *moments]) - now, 0.001)

    def _show(self, decision: Decision) -> None:
        visit = self._waiting.pop(decision.impression_id, None)
        if visit is None:
            return
        score, due = self.score, time.monotonic()
        score.answered += 1
        score.possible.update(visit.would_click)
        if decision.arm is None:
            return
        score.shown.update(shown := decision.arms or [decision.arm])
        for event in visit.react(shown):
            if event["type"] == "click":
                score.clicks[shown[event.get("slot", 1) - 1]] += 1
            due += self._rng.expovariate(1) * self._pacing.mean_click_delay
            feedback = event | {"campaign": decision.campaign}
            entry = due, next(self._turns), decision.impression_id, feedback
            heapq.heappush(self._feedback_due, entry)

    def _send_feedback(self) -> None:
        while self._feedback_due and self._feedback_due[0][0] <= time.monotonic():
            _, _, impression_id, event = heapq.heappop(self._feedback_due)
            self._link.send_feedback(impression_id, event)
            if self._pacing.in_flight == 1:
                self._wait_until_counted(self._link.confirm())
