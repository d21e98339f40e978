"""The part of `adbandit check` that tells how the newest events would be read."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from adbandit.check.finding import Finding, Status
from adbandit.output.masking import HIDDEN
from schemas.campaign import Campaign
from schemas.events import Reason
from schemas.limits import CLOCK_SKEW_MS
from schemas.money import MILLIONTHS
from schemas.reading.fields import BadRecordError, Fields
from schemas.reading.parser import ParsedFeedback, absent_fields
from schemas.registry.parser import TopicParser
from schemas.registry.values import RECORD_NAME
from schemas.times import rfc3339
from worker.core.context import Attributes
from worker.kafka.admin import Admin, Topic
from worker.kafka.reader import read_range
from worker.kafka.types import Record
from worker.store.connection import Connection
from worker.store.definitions import Definitions
from worker.store.migrations import pending_migration
from worker.store.presence import redis_now

_SAMPLE = 100
_MOST_READINGS = 8
_QUIET_MS = 300_000
_IMPRESSION_FIELDS, _FEEDBACK_FIELDS = "ADBANDIT_IMPRESSION_FIELDS", "ADBANDIT_FEEDBACK_FIELDS"
# Most records rightly lack these, so their absence from a sample proves no mistake.
_SELDOM_SENT = {
    "slots": "each asks for one ad",
    "slot": "only a page with several ads needs it",
    "arm": "only a page with several ads needs it",
    "currency": "only a conversion needs it",
    "event_id": "only a conversion needs it",
    "value": "only a conversion needs it",
}
# For the dead letters that no mapping of fields can cure.
_ADVICE: dict[Reason | None, str] = {
    "unknown_schema": ": fix the sender, or check ADBANDIT_SCHEMA_REGISTRY_URL",
    "undecodable": ": fix the sender, or check ADBANDIT_SCHEMA_REGISTRY_URL",
    "unsupported_format": "",
}

Event = TypeVar("Event")


class Reading(NamedTuple):
    """What a worker would make of one record."""

    words: str
    example: Mapping[str, Any] | None = None
    """None for a dead letter."""
    is_conversion: bool = False
    reason: Reason | None = None


class EventCheck:
    """Give it the impressions first, since they tell what the feedback should have."""

    def __init__(self, admin: Admin, redis: Connection | None) -> None:
        self._admin = admin
        self._redis = redis
        self._settings = admin.settings
        self._parser = TopicParser(admin.settings)
        self._with_slots: set[str] = set()

    @cached_property
    def _campaigns(self) -> dict[str, Campaign]:
        return Definitions(self._redis).all() if self._redis else {}

    def impressions(self, topic: Topic) -> Iterator[Finding]:
        if not (records := self._newest(topic)):
            return
        parsed, readings = self._parse(records, lambda r: self._parser.impression(r.value))
        events = defaultdict[str, list[Fields]](list)
        for event in parsed:
            readings.append(Reading("impressions", _without_personal_values(event)))
            events[event["campaign"]].append(event)
        paths = self._settings.impression_fields
        absent = absent_fields(paths, self._as_json(records))
        for name in absent:
            yield _absent(topic, len(records), name, paths, _IMPRESSION_FIELDS)
        yield from _summaries(topic, readings, _IMPRESSION_FIELDS)
        users = [event["user_id"] for some in events.values() for event in some]
        if users and not any(users) and "user_id" in paths and "user_id" not in absent:
            detail = f"{paths['user_id']} is never a usable id, so no user keeps an ad"
            yield Finding("warning", topic.name, detail)
        for name, some in sorted(events.items()):
            if any((event["slots"] or 1) > 1 for event in some):
                self._with_slots.add(name)
            if campaign := self._campaigns.get(name):
                yield from _attributes(topic, campaign, [event["context"] for event in some])
        yield from self._unknown_campaigns(topic, set(events))
        yield from self._clocks(topic, records)

    def feedback(self, topic: Topic) -> Iterator[Finding]:
        if not (records := self._newest(topic)):
            return
        parsed, readings = self._parse(
            records, lambda r: self._parser.feedback(r.value, r.appended)
        )
        events = defaultdict[str, list[ParsedFeedback]](list)
        for event in parsed:
            if event.is_conversion and not self._counts_conversions(event.campaign):
                words = "conversions that are skipped, since their campaign counts none"
                readings.append(Reading(words, {"campaign": event.campaign}))
                continue
            if flaw := event.flaw(self._campaigns.get(event.campaign)):
                words = "conversions that are " * event.is_conversion + f"dead letters ({flaw})"
                readings.append(Reading(words, is_conversion=event.is_conversion))
                continue
            readings.append(_reading_of(event))
            if event.kind != "skipped":
                events[event.campaign].append(event)
        paths = self._settings.feedback_fields
        has_conversions = any(reading.is_conversion for reading in readings)
        for name in absent_fields(paths, self._as_json(records)):
            finding = _absent(topic, len(records), name, paths, _FEEDBACK_FIELDS)
            is_missed = has_conversions and name in ("event_id", "value")
            yield finding._replace(status="warning") if is_missed else finding
        yield from _summaries(topic, readings, _FEEDBACK_FIELDS)
        for name, some in sorted(events.items()):
            yield from self._missing_from_feedback(topic, name, some)
        yield from self._unknown_campaigns(topic, set(events))
        yield from self._clocks(topic, records)

    def _newest(self, topic: Topic) -> list[Record]:
        admin, each = self._admin, max(_SAMPLE // topic.partitions, 10)
        ends, beginnings = admin.readable_ends(topic)[topic.id], admin.beginnings(topic)[topic.id]
        starts = [max(first, end - each) for first, end in zip(beginnings, ends, strict=True)]
        return list(read_range(self._settings, topic, starts, ends))

    def _parse(
        self, records: Sequence[Record], parse: Callable[[Record], Event]
    ) -> tuple[list[Event], list[Reading]]:
        """The events, and a reading for each record that is none."""
        self._parser.learn(records[0].topic, (record.value for record in records))
        events, dead_letters = [], []
        for record in records:
            try:
                events.append(parse(record))
            except BadRecordError as bad:
                dead_letters.append(Reading(f"dead letters ({bad.detail})", reason=bad.reason))
        return events, dead_letters

    def _as_json(self, records: Sequence[Record]) -> Iterator[bytes | None]:
        for record in records:
            with suppress(BadRecordError):
                yield self._parser.as_json(record.topic, record.value)

    def _counts_conversions(self, name: str) -> bool:
        if campaign := self._campaigns.get(name):
            return bool(campaign.conversion_ms)
        # A worker skips those of an unknown campaign, unless some other campaign counts them.
        return not self._redis or any(each.conversion_ms for each in self._campaigns.values())

    def _missing_from_feedback(
        self, topic: Topic, name: str, events: Sequence[ParsedFeedback]
    ) -> Iterator[Finding]:
        """These make the counts wrong, and give no dead letter."""
        advice = f"fix the sender, or set {_FEEDBACK_FIELDS}"
        clicks = [event for event in events if event.kind == "click"]
        if name in self._with_slots and clicks and not any(c.slot or c.arm for c in clicks):
            detail = f"{name!r} fills several slots, but its last {len(clicks)} clicks name no slot"
            yield Finding("warning", topic.name, f"{detail} or arm, so none is credited: {advice}")
        orders = [event for event in events if event.kind == "conversion"]
        wants_revenue = name in self._campaigns and self._campaigns[name].goal == "revenue"
        if wants_revenue and orders and not any(order.value for order in orders):
            detail = f"{name!r} has the goal revenue, but its last {len(orders)} conversions"
            yield Finding("warning", topic.name, f"{detail} have no value: {advice}")

    def _unknown_campaigns(self, topic: Topic, names: set[str]) -> Iterator[Finding]:
        unknown = names - self._campaigns.keys()
        if unknown and self._redis and not pending_migration(self._redis):
            fate = "ignored" if self._settings.unknown_campaigns == "ignore" else "dead-lettered"
            detail = f"{len(unknown)} campaigns, such as {min(unknown)!r}, do not exist"
            yield Finding("warning", topic.name, f"{detail} and would be {fate}")

    def _clocks(self, topic: Topic, records: Sequence[Record]) -> Iterator[Finding]:
        if not self._redis:
            return
        newest = max(record.appended for record in records)
        if (ahead := newest - redis_now(self._redis)) > CLOCK_SKEW_MS:
            yield Finding(
                "warning", "Clocks", f"{topic.name} has a record {ahead // 1000} s ahead of Redis"
            )
        elif -ahead > _QUIET_MS:
            detail = f"the newest record on {topic.name} is from {rfc3339(max(newest, 0))}"
            yield Finding("warning", "Clocks", f"{detail}: if it is busy, a clock is behind")


def _without_personal_values(impression: Fields) -> Fields:
    fields = {name: value for name, value in impression.items() if value is not None}
    if "context" in fields:
        fields["context"] = [name for name in fields["context"] if name != RECORD_NAME]
    if "user_id" in fields:
        fields["user_id"] = HIDDEN
    return fields


def _reading_of(event: ParsedFeedback) -> Reading:
    if event.kind == "skipped":
        return Reading("skipped", {"campaign": event.campaign})
    example: dict[str, Any] = {"impression_id": event.impression_id, "campaign": event.campaign}
    example["happened"] = rfc3339(event.happened)
    optional = {"slot": event.slot, "arm": event.arm, "event_id": event.event_id}
    optional |= {"value": event.value / MILLIONTHS, "currency": event.currency}
    example |= {name: value for name, value in optional.items() if value}
    words = event.kind + " with the time of arrival for its own" * event.time_replaced
    return Reading(words, example, event.kind == "conversion")


def _absent(
    topic: Topic, records: int, name: str, paths: Mapping[Any, str], setting: str
) -> Finding:
    detail = (
        f"none of the last {records} records has {paths[name]}, which {setting} gives for {name}"
    )
    if name in _SELDOM_SENT:
        return Finding("ok", topic.name, f"{detail}: {_SELDOM_SENT[name]}")
    return Finding("warning", topic.name, detail)


def _summaries(topic: Topic, readings: Sequence[Reading], setting: str) -> Iterator[Finding]:
    latest = {reading.words: reading for reading in readings}
    conversions = sum(reading.is_conversion for reading in readings)
    for words, count in Counter(reading.words for reading in readings).most_common(_MOST_READINGS):
        _, example, is_conversion, reason = latest[words]
        summary = f"{count} of the last {len(readings)} records read as {words}"
        if example is not None:
            fields = ", ".join(f"{name}={value!r}" for name, value in example.items())
            yield Finding("ok", topic.name, f"{summary}, such as {fields}")
        else:
            # Conversions are a small part of all feedback, so they are held against each other.
            among = conversions if is_conversion else len(readings)
            status: Status = "problem" if 2 * count > among else "warning"
            advice = _ADVICE.get(reason, f": fix the sender, or set {setting}")
            yield Finding(status, topic.name, summary + advice)


def _attributes(
    topic: Topic, campaign: Campaign, contexts: list[dict[str, Any] | None]
) -> Iterator[Finding]:
    """An attribute that is misspelt or of the wrong kind is unknown, and no worker says so."""
    viewer = Attributes(campaign.context).viewer
    seen = {name for context in contexts for name, _ in viewer(None, context)}
    if never := [name for name in campaign.context if name not in seen]:
        detail = f"none of the last {len(contexts)} impressions of {campaign.name!r}"
        yield Finding(
            "warning", topic.name, f"{detail} has a usable {' or '.join(never)} in context"
        )
