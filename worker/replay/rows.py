"""From the topics' records to the join's rows, for some campaigns only."""

import marshal
import re
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import astuple
from pydantic import ValidationError

from schemas import events
from schemas.campaign import Campaign
from schemas.errors import UserError
from schemas.reading.fields import BadRecordError
from schemas.reading.parser import INVALID, ParsedFeedback
from schemas.registry.cache import NotAskedError
from schemas.registry.parser import TopicParser
from schemas.registry.wire import is_framed
from schemas.settings import Settings
from worker.core.model import Feedback, digest_of
from worker.core.records import read_arms, read_shows, read_values
from worker.kafka.admin import Topic
from worker.kafka.types import Record
from worker.replay.refusals import Refusals

# With more names than this, searching for them takes as long as parsing.
_MOST_NAMES_SEARCHED = 20
_PARTITION_BITS = 16
_NOT_DECODED = ("unknown_schema", "undecodable", "unsupported_format")
_FLOOD_WAIT_SECONDS = 0.5


class Row(NamedTuple):
    campaign: str
    digest: bytes
    appended: int
    feedback_origin: int | None
    """Its offset and partition in one number. None for a decision."""
    event: bytes


class RowReader:
    """Each method gives None for a record that is not about these campaigns."""

    def __init__(self, settings: Settings, feedback: Topic, campaigns: Iterable[Campaign]) -> None:
        self.undecoded: UserError | None = None
        """Set once a record cannot be decoded although a worker may have counted it."""
        self._parser = TopicParser(settings)
        self._refusals = Refusals(settings)
        self._feedback = feedback
        self._campaigns = {campaign.name: campaign for campaign in campaigns}
        self._in_decision = self._in_feedback = _search_for(self._campaigns)
        # Feedback may leave out the default campaign, and may give a number without its quotes.
        if any(n == settings.default_campaign or re.match(r"[-\d.]+$", n) for n in self._campaigns):
            self._in_feedback = bool

    def decision(self, record: Record) -> Row | None:
        if not (record.value and self._in_decision(record.value)):
            return None
        with suppress(ValidationError):
            read = events.Decision.model_validate_json(record.value)
            campaign = self._campaigns.get(read.campaign)
            was_stored = read.reason in (None, events.NO_ELIGIBLE_ARM)
            if campaign and campaign.generation == read.generation and was_stored:
                decision = (
                    read.source.partition,
                    read.source.offset,
                    [*map(astuple, read_shows(read))],
                )
                names = read.impression_id, read_arms(read), read_values(read)
                eligible = read.eligible, read.eligible_key
                event = marshal.dumps(
                    (decision, *names, record.partition, record.offset, *eligible)
                )
                digest = digest_of(read.impression_id)
                return Row(campaign.name, digest, record.appended, None, event)
        return None

    def feedback(self, record: Record) -> Row | None:
        _, partition, offset, appended, _, value = record
        # In Avro or Protobuf, a campaign's name may be a number that stands for it.
        if not (value and (value[0] == 0 or self._in_feedback(value))):
            return None
        if read := self._parse(record):
            campaign = self._campaigns.get(read.campaign)
            if campaign and not campaign.began_after(self._feedback.id, partition, offset):
                # The campaign may have had other terms when a worker counted this record.
                is_refusable = read.kind != "skipped" and read.objection(campaign)
                if is_refusable and self._refusals.was_refused(record) is not False:
                    read = read.refused()
                feedback = Feedback.of(read, partition, offset, appended)
                origin = offset << _PARTITION_BITS | partition
                # Skipped feedback has no id, and would otherwise be one endless story.
                digest = origin.to_bytes(8) if read.kind == "skipped" else feedback.digest
                return Row(campaign.name, digest, appended, origin, marshal.dumps(tuple(feedback)))
        return None

    def _parse(self, record: Record) -> ParsedFeedback | None:
        """Raises UnavailableError if it needs a schema while the registry is down."""
        schemas, value = self._parser.schemas.get(self._feedback.name), record.value
        while True:
            if schemas and schemas.should_ask(value):
                schemas.learn([value])
            try:
                return self._parser.feedback(value, record.appended)
            except NotAskedError:
                if self._refusals.was_refused(record):
                    return None
                time.sleep(_FLOOD_WAIT_SECONDS)
            except BadRecordError as bad:
                is_undecoded = is_framed(value) and bad.reason in _NOT_DECODED
                if is_undecoded and self._refusals.was_refused(record) is False:
                    self.undecoded = self.undecoded or _counted_but_undecoded(record, bad)
                return None

    def dead_letter(self, record: Record) -> Row | None:
        """The row of the feedback record that the letter is about, as the worker counted it.

        Its event is empty if the worker did not count it at all.
        """
        with suppress(ValidationError):
            letter = events.DeadLetter.model_validate_json(record.value or b"")
            source = letter.source
            if source.topic == self._feedback.name:
                origin = source.topic, source.partition, source.offset
                if row := self.feedback(Record(*origin, letter.appended_at_ms, None, letter.value)):
                    return row._replace(event=_as_skipped(row.event) if letter.skipped else b"")
        return None


def _counted_but_undecoded(record: Record, bad: BadRecordError) -> UserError:
    return UserError(
        f"a worker could read {record.topic} at partition {record.partition}, offset "
        f"{record.offset}, but now it cannot be decoded ({bad.detail}). Use the workers' "
        "ADBANDIT_SCHEMA_REGISTRY_URL, restore the schema, or run `adbandit rebuild --accept-loss` "
        "to go on with incomplete counts"
    )


def _as_skipped(event: bytes) -> bytes:
    feedback = Feedback(*marshal.loads(event))
    return marshal.dumps(tuple(feedback._replace(kind="skipped", cause=feedback.cause or INVALID)))


def _search_for(names: Collection[str]) -> Callable[[bytes], object]:
    """False only for JSON that surely has none of these names as a string."""
    if len(names) > _MOST_NAMES_SEARCHED:
        return bool
    # Any character may be written as an escape, and each escape has a backslash.
    spellings = [b"\\", *(f'"{name}"'.encode() for name in names)]
    return lambda value: any(map(value.__contains__, spellings))
