"""The worker's core for one campaign, in one process."""

import gc
import math
import os
import threading
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple, Self, overload

import numpy as np
from pydantic import ValidationError

from adbandit.in_process.events import Event, EventWriter, listed, read_each
from adbandit.in_process.memory import InMemory
from adbandit.in_process.saving import Saved, Setup, pack, unpack
from adbandit.in_process.times import Times, milliseconds
from adbandit.output.files import replacing
from adbandit.report.campaign import campaign_report
from schemas import events as models
from schemas.campaign import Campaign, Terms
from schemas.edits import change_terms
from schemas.errors import explain
from schemas.flights import unchanged_around
from schemas.reading.event_format import EventFormat
from schemas.reading.fields import FEEDBACK_FIELDS, Fields, locations_of
from schemas.reading.parser import SLOT_ZERO, ParsedFeedback, Parser
from schemas.values import is_blank
from worker.core import rules
from worker.core.claims import Claims
from worker.core.feedback import outcome_of
from worker.core.model import Feedback, Impression, digest_of
from worker.core.records import record_of
from worker.core.sampler import Sampler
from worker.policies import fit_policy, policy_of

# A fit takes as long as dozens of decisions. So it is used until the impressions or the feedback
# have grown by this share, or by this many records.
_GROWTH_TO_REFIT, _IMPRESSIONS_TO_REFIT, _FEEDBACK_TO_REFIT = 0.05, 500, 50
# Time is news too, since it shows which clicks are not coming.
_MS_TO_REFIT = 10_000
_write_feedback = EventWriter(
    [str(key) for name in FEEDBACK_FIELDS for [key] in locations_of(name, {})]
)


@contextmanager
def _no_cycle_search() -> Iterator[None]:
    """A batch makes thousands of objects and no cycle. Searching them is a third of its time."""
    # A thread that finds it off must leave it alone, or it could undo another's turning it on.
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _FitLasts(NamedTuple):
    """Up to so many records in all, and up to this time."""

    impressions: float = 0
    feedback: float = 0
    ms: int = 0


class Bandit:
    """Takes the same events as the topics, and counts them by the same rules as the worker.

    >>> bandit = Bandit(["A", "B"], policy="ucb")
    >>> decision = bandit.decide({"impression_id": "i-1"})
    >>> decision["arm"]
    'A'
    >>> bandit.feedback({"impression_id": "i-1"})
    'credited'
    >>> bandit.stats()["clicks"]
    1

    `terms` are those of a campaign, such as `policy`, `goal`, `window`, `context` and `flights`.
    With a `name`, an event that names another campaign is refused. `at` is in epoch seconds, and is
    the present by default. Bad input raises ValueError and changes nothing. Threads may share it.
    """

    def __init__(
        self, arms: Iterable[str], *, name: str | None = None, seed: int | None = None, **terms: Any
    ) -> None:
        if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
            raise ValueError("seed: must be a whole number, at least 0")
        try:
            wanted = Terms.model_validate({"arms": arms} | terms)
            own_name = "bandit" if name is None else name
            campaign = Campaign(**wanted.model_dump(), name=own_name, generation=1)
        except ValidationError as error:
            raise ValueError(explain(error)) from None
        setup = Setup(None if seed is None else int(seed), is_named=name is not None)
        self._start(Saved(campaign, setup, InMemory()), seed)

    def _start(self, saved: Saved, seed: int | list[int] | None) -> None:
        campaign, self._setup, self._store = saved
        # A caller's own `default_rng(seed)` must not repeat these draws, or a simulation with the
        # same seed would tie each viewer to an ad.
        self._rng, for_ids = np.random.default_rng(seed).spawn(2)
        self._id_prefix = for_ids.bytes(8).hex()
        self._lock, self._saving = threading.RLock(), threading.Lock()
        self._parser = Parser(EventFormat(default_campaign=campaign.name))
        self._define(campaign)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that it knows to a file. If that fails, an older file there stays whole."""
        # Saves take turns, so that an older state cannot replace a newer one.
        with self._saving, replacing(Path(path)) as file:
            file.write(self.__getstate__())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        bandit = cls.__new__(cls)
        try:
            bandit.__setstate__(Path(path).read_bytes())
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        return bandit

    def __getstate__(self) -> bytes:
        with self._lock:
            return pack(Saved(self._campaign, self._setup, self._store))

    def __setstate__(self, packed: bytes) -> None:
        saved = unpack(packed)
        seed, impressions = saved.setup.seed, saved.setup.impressions.records
        self._start(saved, None if seed is None else [seed, impressions])
        # The ids that were given out after the file was saved must not be given out again.
        self._id_prefix = os.urandom(8).hex()

    def set(self, **terms: Any) -> None:
        """Change any terms, and leave the others as they are.

        An arm that a new `arms` leaves out is paused, and keeps its counts and its flight.
        `removed` adds to the arms that were removed before, none of which can come back.
        """
        with self._lock:
            try:
                changes, left_out = change_terms(self._campaign, terms, self._setup.left_out)
                self._define(self._campaign.revised(**changes))
            except ValidationError as error:
                raise ValueError(explain(error)) from None
            self._setup.left_out = left_out

    def _define(self, campaign: Campaign) -> None:
        self._campaign, self._policy = campaign, policy_of(campaign)
        self._runs_until = -math.inf
        self._write_impression = EventWriter(models.Impression.model_fields, campaign.context)
        tally = self._store.tally
        tally.arms, tally.removed = campaign.arms, campaign.removed_numbers

    @overload
    def decide(self, impressions: Event, at: Times = None) -> dict[str, Any]: ...
    @overload
    def decide(self, impressions: Iterable[Event], at: Times = None) -> list[dict[str, Any]]: ...
    def decide(self, impressions: Event | Iterable[Event], at: Times = None) -> Any:
        """A decision for one impression, or a list of them for a list, as on the decisions topic.

        A lone impression with no id gets one. All feedback from before the first time is taken to
        have been given, so decisions whose window and grace have passed are forgotten.
        """
        with self._lock:
            if not isinstance(impressions, Mapping):
                with _no_cycle_search():
                    return self._decide_all(listed(impressions, "impressions"), at)
            if is_blank(impressions.get("impression_id")):
                own_id = f"{self._id_prefix}-{self._setup.impressions.records}"
                impressions = {**impressions, "impression_id": own_id}
            return self._decide_all([impressions], at)[0]

    def _decide_all(self, impressions: list[Event], at: Times) -> list[dict[str, Any]]:
        values = read_each(self._write_impression, "impressions", impressions)
        times = milliseconds(at, len(values), self._setup.impressions.latest, "decide")
        events = read_each(self._parser.impression, "impressions", values)
        self._require_own_campaign(event["campaign"] for event in events)
        decisions: list[dict[str, Any]] = []
        while (start := len(decisions)) < len(events):
            self._follow_flights(times[start])
            end = bisect_left(times, self._runs_until)
            decisions += self._decide(events[start:end], times[start:end])
        return decisions

    def _follow_flights(self, now: int) -> None:
        if now >= self._runs_until:
            self._sampler = Sampler(self._campaign.at(now), self._rng)
            _, self._runs_until = unchanged_around(self._campaign.flights.values(), now)
            self._fit_lasts = _FitLasts()

    def _decide(self, events: list[Fields], times: list[int]) -> list[dict[str, Any]]:
        store, sampler, stream = self._store, self._sampler, self._setup.impressions
        offsets = range(stream.records, stream.records + len(events))
        store.advance(times[0])
        self._refit_if_due(offsets, times[0])
        stream.records, stream.latest = offsets.stop, times[-1]
        impressions = list(map(Impression.of, events, repeat(0), offsets, times))
        campaign, proposals = sampler.campaign, sampler.propose(impressions)
        memory, waiting = store.memory(), store.waiting.counts
        update = rules.decide(campaign, memory, impressions, proposals, waiting, times)
        store.write(update, times[-1])
        store.expire_later(campaign, update.decisions)

        records = []
        for event, decision in zip(events, filter(None, update.answers), strict=True):
            record = record_of(campaign, event["impression_id"], decision, update.values)
            record["campaign"] = event["campaign"]
            records.append(record)
        return records

    def _refit_if_due(self, offsets: range, now: int) -> None:
        """`offsets` are those of the impressions that are about to be decided."""
        lasts, feedback = self._fit_lasts, self._setup.feedback.records
        is_due = offsets.stop > lasts.impressions or feedback > lasts.feedback or now > lasts.ms
        if is_due or not self._policy.has_plans:
            self._sampler.use(fit_policy(self._sampler.scope, self._store.tally, now))
            self._fit_lasts = _FitLasts(
                offsets.start + min(_GROWTH_TO_REFIT * offsets.start, _IMPRESSIONS_TO_REFIT),
                feedback + min(_GROWTH_TO_REFIT * feedback, _FEEDBACK_TO_REFIT),
                now + _MS_TO_REFIT,
            )

    @overload
    def feedback(self, events: Event, at: Times = None) -> str: ...
    @overload
    def feedback(self, events: Iterable[Event], at: Times = None) -> list[str]: ...
    def feedback(self, events: Event | Iterable[Event], at: Times = None) -> str | list[str]:
        """Count clicks, conversions and `not_shown`, and say what became of each."""
        with self._lock:
            if isinstance(events, Mapping):
                return self._take_feedback([events], at)[0]
            return self._take_feedback(listed(events, "feedback"), at)

    def _take_feedback(self, events: list[Event], at: Times) -> list[str]:
        values, stream = read_each(_write_feedback, "feedback", events), self._setup.feedback
        times, campaign = milliseconds(at, len(values), stream.latest, "feedback"), self._campaign
        parsed = read_each(self._read_feedback, "feedback", values, times)
        self._require_own_campaign(each.campaign for each in parsed if self._may_count(each))
        if not parsed:
            return []

        offsets = range(stream.records, stream.records + len(parsed))
        stream.records, stream.latest = offsets.stop, times[-1]
        records = list(map(Feedback.of, parsed, [0] * len(parsed), offsets, times))
        update = rules.take_feedback(self._store.memory(), records, times[-1], campaign.arms)
        self._store.write(update, times[-1])
        return list(map(outcome_of, update.answers, records, [campaign] * len(records)))

    def _may_count(self, event: ParsedFeedback) -> bool:
        if event.kind == "conversion" and not self._campaign.conversion_ms:
            # A decision keeps the conversion window that it was made with.
            decision = self._store.decisions.get(digest_of(event.impression_id))
            return bool(decision and decision.show.conversion_window)
        return event.kind != "skipped"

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
        # The report works on a copy, so that other threads can decide meanwhile.
        with self._lock:
            campaign, state = self._campaign, self._store.state(*milliseconds(at, 1))
        return campaign_report(campaign, state, by, removed, self._keep_claims)

    def _keep_claims(self, _campaign: Campaign, read: Claims, found: Claims) -> None:
        with self._lock:
            if (tally := self._store.tally).claims == read:
                tally.claims = found

    def _require_own_campaign(self, names: Iterable[str]) -> None:
        if self._setup.is_named and (others := {*names} - {self._campaign.name}):
            raise ValueError(f"campaign: {min(others)!r} is not {self._campaign.name!r}")
