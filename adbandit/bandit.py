"""The worker's core for one campaign, in one process."""

import gc
import math
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from adbandit.in_memory import InMemory
from adbandit.python_events import EventWriter
from adbandit.report.campaign import campaign_report
from schemas import events as models
from schemas.campaign import Campaign, Terms, removed_for_good
from schemas.errors import explain
from schemas.event_format import EventFormat
from schemas.fields import FEEDBACK_FIELDS, BadRecordError, Fields, places_of
from schemas.flights import unchanged_around
from schemas.parsing import SLOT_ZERO, ParsedFeedback, Parser
from schemas.values import Name
from worker.core import rules
from worker.core.context import Waiting
from worker.core.model import Feedback, Impressions
from worker.core.records import DecisionWriter
from worker.core.sampler import Sampler
from worker.policies import policy_of

Events = Iterable[Mapping[str, Any]]
Times = float | Sequence[float] | None
Parsed = TypeVar("Parsed")

# The year 2106. A larger number is nearly always a time in milliseconds.
_LATEST_SECOND = 2**32 - 1
_write_feedback = EventWriter(
    [str(key) for name in FEEDBACK_FIELDS for [key] in places_of(name, {})]
)


@contextmanager
def _no_cycle_search() -> Iterator[None]:
    """A batch makes thousands of objects and no cycle. Searching them is a third of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _ArmLists(BaseModel):
    """The terms that `set` must read before it can put the others together."""

    arms: list[Name] = Field([], min_length=1)
    paused: list[Name]
    removed: list[Name] = []


class Bandit:
    """Takes the same events as the topics, and counts them by the same rules as the worker.

    >>> bandit = Bandit(["A", "B"], policy="ucb")
    >>> [decision] = bandit.decide([{"impression_id": "i-1"}])
    >>> decision["arm"]
    'A'
    >>> bandit.feedback([{"impression_id": "i-1"}])
    >>> bandit.stats()["clicks"]
    1

    `terms` are those of a campaign, such as `policy`, `goal`, `window`, `context` and `flights`.
    With a `name`, an event that names another campaign is refused. `at` is in epoch seconds, and is
    the present by default. Bad input raises ValueError and changes nothing. Use it from one thread.
    """

    def __init__(
        self, arms: Iterable[str], *, name: str | None = None, seed: int | None = None, **terms: Any
    ) -> None:
        if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
            raise ValueError("seed: must be a whole number, at least 0")
        # A caller's own `default_rng(seed)` must not repeat these draws, or a simulation with the
        # same seed would tie each viewer to an ad.
        [self._rng] = np.random.default_rng(seed).spawn(1)
        self._is_named = name is not None
        self._store, self._waiting = InMemory(), Waiting()
        self._impressions_seen = self._feedback_seen = 0
        self._latest = {"decide": 0, "feedback": 0}
        try:
            wanted = Terms.model_validate({"arms": arms} | terms)
            own_name = "bandit" if name is None else name
            campaign = Campaign(**wanted.model_dump(), name=own_name, generation=1)
        except ValidationError as error:
            raise ValueError(explain(error)) from None
        self._parser = Parser(EventFormat(default_campaign=campaign.name))
        self._define(campaign, left_out=[])

    def set(self, **terms: Any) -> None:
        """Change any terms, and leave the others as they are.

        An arm that a new `arms` leaves out is paused, and keeps its counts and its flight.
        `removed` adds to the arms that were removed before, none of which can come back.
        """
        before, unlisted = self._campaign, {*self._campaign.removed, *self._left_out}
        try:
            # An arm that was left out runs again as soon as it is listed.
            paused = [arm for arm in before.paused if arm not in unlisted]
            lists = _ArmLists.model_validate({"paused": paused} | terms)
            listed = {*lists.arms} or {*before.arms} - unlisted
            left_out = [arm for arm in before.arms if arm not in listed]
            merged = before.model_dump(include={*Terms.model_fields}) | terms
            merged["arms"] = [*lists.arms, *left_out] if lists.arms else before.arms
            merged["paused"] = [*lists.paused, *left_out]
            merged["removed"] = [*before.removed, *lists.removed]
            campaign = before.revised(**before.merged_terms(Terms.model_validate(merged)))
        except ValidationError as error:
            raise ValueError(explain(error)) from None
        flown = {*map(str, terms.get("flights", ()))}
        for term, arms in (("arms", listed - {*lists.paused}), ("flights", flown)):
            if back := arms.intersection(before.removed).difference(lists.removed):
                raise ValueError(f"{term}: {removed_for_good(min(back))}")
        self._define(campaign, left_out)

    def _define(self, campaign: Campaign, left_out: list[str]) -> None:
        self._campaign, self._left_out = campaign, left_out
        self._writer, self._runs_until = DecisionWriter(campaign), -math.inf
        self._write_impression = EventWriter(models.Impression.model_fields, campaign.context)
        tally = self._store.tally
        tally.arms, tally.removed = campaign.arms, campaign.removed_numbers

    def _follow_flights(self, now: int) -> None:
        if now >= self._runs_until:
            self._running = self._campaign.at(now)
            self._sampler = Sampler(self._running, self._rng)
            _, self._runs_until = unchanged_around(self._campaign.flights.values(), now)

    @_no_cycle_search()
    def decide(self, impressions: Events, at: Times = None) -> list[dict[str, Any]]:
        """One decision per impression, as on the decisions topic.

        The policy is fitted as of the first time, and again only if a flight starts or ends. All
        feedback from before then is taken to have been given, so decisions whose window and grace
        have passed are forgotten.
        """
        values = _as_json(self._write_impression, impressions, "impressions")
        times = self._times("decide", at, len(values))
        events = _each(self._parser.impression, "impressions", values)
        self._require_own_campaign(event["campaign"] for event in events)
        decisions: list[dict[str, Any]] = []
        while (start := len(decisions)) < len(events):
            self._follow_flights(times[start])
            end = bisect_left(times, self._runs_until)
            decisions += self._decide(events[start:end], times[start:end])
        return decisions

    def _decide(self, events: list[Fields], times: list[int]) -> list[dict[str, Any]]:
        campaign, store, first = self._running, self._store, self._impressions_seen
        self._impressions_seen, self._latest["decide"] = first + len(events), times[-1]
        store.advance(times[0])
        policy_of(campaign).refit(self._sampler, store.tally, times[0])
        asked = Impressions.of(events, [0] * len(events), range(first, first + len(events)), times)
        viewers = self._sampler.scope.attributes.viewers(asked.segments, asked.contexts)
        proposals = self._sampler.propose(
            asked.digests, asked.eligible_arms, viewers, asked.users, asked.slots
        )
        waiting = self._waiting.counts
        update = rules.decide(campaign, store.memory(), asked, viewers, waiting, proposals, times)
        self._waiting.note(update.unplaced)
        store.write(update, times[-1])
        store.expire_later(campaign, update.decisions)

        answers = list(filter(None, update.answers))
        decisions = self._writer.as_dicts(asked.ids, answers, update.values)
        for event, decision in zip(events, decisions, strict=True):
            decision["campaign"] = event["campaign"]
        return decisions

    def feedback(self, events: Events, at: Times = None) -> None:
        """Count clicks, conversions and `not_shown`, which arrive at `at`."""
        values = _as_json(_write_feedback, events, "feedback")
        times = self._times("feedback", at, len(values))
        parsed = _each(self._read_feedback, "feedback", values, times)
        skipped = ("skipped",) if self._campaign.conversion_ms else ("skipped", "conversion")
        self._require_own_campaign(each.campaign for each in parsed if each.kind not in skipped)
        if not parsed:
            return

        offsets = range(self._feedback_seen, self._feedback_seen + len(parsed))
        self._feedback_seen, self._latest["feedback"] = offsets.stop, times[-1]
        records = list(map(Feedback.of, parsed, [0] * len(parsed), offsets, times))
        update = rules.take_feedback(self._store.memory(), records, times[-1], self._campaign.arms)
        self._store.write(update, times[-1])

    def _read_feedback(self, value: bytes, at: int) -> ParsedFeedback:
        event = self._parser.feedback(value, at)
        if objection := event.objection(self._campaign):
            if event.cause == SLOT_ZERO:
                # The sender's other slots are accepted, and go to the wrong ads, so `stats` warns.
                self._store.tally.counts["outcome", SLOT_ZERO] += 1
            raise ValueError(objection)
        return event

    def stats(
        self, at: float | None = None, by: str | None = None, removed: bool = False
    ) -> dict[str, Any]:
        """What `adbandit stats NAME --json` says of a campaign, with its `--by` and `--removed`."""
        [now] = _milliseconds(time.time() if at is None else at, 1)
        store = self._store
        return campaign_report(self._campaign, store.state(now), by, removed, store.keep_claims)

    def _times(self, stream: str, at: Times, count: int) -> list[int]:
        latest = self._latest[stream]
        if at is None:
            # The machine's clock may step back.
            return [max(round(time.time() * 1000), latest)] * count
        times = _milliseconds(at, count)
        if times and (times[0] < latest or times != sorted(times)):
            raise ValueError(f"at: the times given to {stream} must not go backwards")
        return times

    def _require_own_campaign(self, names: Iterable[str]) -> None:
        if self._is_named and (others := {*names} - {self._campaign.name}):
            raise ValueError(f"campaign: {min(others)!r} is not {self._campaign.name!r}")


def _milliseconds(at: object, count: int) -> list[int]:
    seconds = np.asarray(at, object if isinstance(at, str) else None)
    if seconds.size and (
        seconds.dtype.kind not in "iuf" or not ((seconds >= 0) & (seconds <= _LATEST_SECOND)).all()
    ):
        raise ValueError("at: must be in seconds since 1970, such as time.time()")
    if seconds.shape not in ((), (count,)):
        raise ValueError(f"at: must be one time, or a list of {count}")
    times: list[int] = np.broadcast_to(np.rint(seconds * 1000.0).astype(np.int64), count).tolist()
    return times


def _as_json(write: EventWriter, events: Events, what: str) -> list[bytes]:
    if isinstance(events, Mapping | str | bytes) or not isinstance(events, Iterable):
        raise ValueError(f'{what}: must be a list of dicts, such as [{{"impression_id": "i-1"}}]')
    return _each(write, what, list(events))


def _each(read: Callable[..., Parsed], what: str, *columns: Sequence[Any]) -> list[Parsed]:
    results: list[Parsed] = []
    try:
        results.extend(map(read, *columns))
    except (BadRecordError, ValueError) as error:
        raise ValueError(f"{what}[{len(results)}]: {error}") from None
    return results
