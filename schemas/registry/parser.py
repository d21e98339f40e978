"""Reading what is on the topics: JSON, and with a schema registry also Avro and Protobuf.

Each record is turned into JSON first, so one set of rules and one mapping serve every format.
"""

from collections.abc import Iterable
from operator import attrgetter

from pydantic_core import to_json

from schemas.events import Feedback, Impression
from schemas.limits import MAX_RECORD_BYTES
from schemas.reading.fields import BadRecordError, Fields, json_start
from schemas.reading.parser import ParsedFeedback, Parser, with_first_appended
from schemas.registry import wire
from schemas.registry.connect import open_registry
from schemas.registry.meaning import Meaning
from schemas.settings import Settings

_PLAIN_VALUE = attrgetter("value")
_NOT_JSON = ("invalid_json", "not_utf8", "unsupported_format")


class TopicParser(Parser):
    """It knows only the schemas that have been learned, and parsing never asks the registry."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._topics, registry = settings.topics, open_registry(settings)
        inputs = self._topics.impressions, self._topics.feedback
        self.schemas = {topic: registry.schemas_of(topic) for topic in inputs} if registry else {}
        """By the topic's name. It is empty if there is no registry."""
        self._meanings = {
            self._topics.impressions: Meaning(Impression, settings.impression_fields, self.kinds),
            self._topics.feedback: Meaning(Feedback, settings.feedback_fields, self.kinds),
        }
        if registry:
            self._json_impression, self.impression = self.impression, self._any_impression

    def learn(self, topic: str, values: Iterable[bytes | None]) -> None:
        """Fetch the schemas of these records. Raises UnavailableError if the registry is down."""
        if self.schemas:
            self.schemas[topic].learn(values)

    def _any_impression(self, value: bytes | None) -> Fields:
        try:
            return self._json_impression(self.as_json(self._topics.impressions, value))
        except BadRecordError as bad:
            raise self._explained(bad, value) from None

    def feedback(self, value: bytes | None, appended: int) -> ParsedFeedback:
        try:
            as_json, faults = self._decoded(self._topics.feedback, value)
            parsed = super().feedback(as_json, appended)
        except BadRecordError as bad:
            raise self._explained(bad, value) from None
        if parsed.fault and (cause := faults.get("value") or faults.get("event_id")):
            return parsed._replace(fault=cause)
        return parsed

    def as_json(self, topic: str, value: bytes | None) -> bytes | None:
        """A value that is not in the wire format, or is too large, is returned as it is."""
        return self._decoded(topic, value)[0]

    def _decoded(self, topic: str, value: bytes | None) -> tuple[bytes | None, dict[str, str]]:
        """The JSON, and why each field that is invalid there could not be given."""
        if not (self.schemas and wire.is_framed(value) and len(value) <= MAX_RECORD_BYTES):
            return value, {}
        decode, is_json = self.schemas[topic].decoder(value)
        payload, first_appended = wire.split(value, is_json)
        meaning, faults = self._meanings[topic], {}
        if decode:
            faults = meaning.settle(record := decode(payload, meaning.needed))
            try:
                payload = to_json(record, bytes_mode="hex", fallback=_PLAIN_VALUE)
            except ValueError:
                raise BadRecordError("undecodable", "the record is nested too deeply") from None
        return with_first_appended(payload, first_appended) if first_appended else payload, faults

    def stamped(self, topic: str, value: bytes, first_appended: int) -> bytes:
        """A usable record that also says when it first reached Kafka. An earlier stamp stands."""
        if not (self.schemas and wire.is_framed(value)):
            return with_first_appended(value, first_appended)
        is_json = self.schemas[topic].decoder(value).is_json
        _, earlier = wire.split(value, is_json)
        return value if earlier else value + wire.stamp(first_appended, is_json)

    def _explained(self, bad: BadRecordError, value: bytes | None) -> BadRecordError:
        if not (self.schemas and value and bad.reason in _NOT_JSON) or wire.is_framed(value):
            return bad
        if value[json_start(value) :].lstrip().startswith((b"{", b"[")):
            return bad
        return BadRecordError(
            "unsupported_format",
            "this is not JSON, and does not start with a zero and a schema's id. An id or a GUID "
            "in a header is not read: have the serializer put the id before the payload",
        )
