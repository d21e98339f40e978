"""Sending dead letters back once their cause is fixed."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple

from schemas.campaign import Campaign
from schemas.events import DeadLetter
from schemas.reading.fields import BadRecordError
from schemas.reading.parser import Parser
from schemas.registry.parser import TopicParser
from worker.core.model import digest_of
from worker.kafka.admin import Admin
from worker.kafka.python_client import PythonPublisher
from worker.kafka.topics import Layout
from worker.pipeline.dead_letters import DeadLetters
from worker.replay.join import OnProgress
from worker.replay.revival import reviving
from worker.store.connection import Connection
from worker.store.definitions import Definitions

# A letter may have a megabyte, and is held in memory until Kafka has taken it.
_FLUSH_EVERY = 100


class Retried(NamedTuple):
    sent_back: int
    still_bad: int
    in_repair: int
    """Of those still bad, the ones whose campaign was being repaired or changed."""
    without_decision: int
    """Of those sent back, the feedback for which Kafka has no decision."""


class _Reading(NamedTuple):
    campaign: str
    digest: bytes = b""
    """Of the decision that it needs, if it is feedback that can count."""
    first_appended: int = 0


def retry(redis: Connection, admin: Admin, on_progress: OnProgress | None = None) -> Retried:
    """Letters that would only fail again go to the end of the dead-letter topic instead."""
    letters, campaigns = DeadLetters(admin), Definitions(redis).all()
    parser, layout = TopicParser(admin.settings), letters.layout
    # The registry is asked before anything is sent, so that both passes read each letter alike.
    for topic in parser.schemas:
        parser.learn(topic, (letter.value for letter in letters if letter.source.topic == topic))
    read = _Reader(parser, layout, campaigns)
    wanted: dict[str, dict[bytes, int]] = defaultdict(dict)
    for letter in letters:
        if (reading := read(letter)) and reading.digest:
            name, digest, at = reading
            wanted[name][digest] = min(at, wanted[name].get(digest, at))
    needy = [campaigns[name] for name in wanted]
    sent_back = still_bad = in_repair = without_decision = 0
    with (
        reviving(redis, admin, layout, needy, wanted, on_progress) as found,
        closing(PythonPublisher(admin.settings)) as publisher,
    ):
        for letter in letters:
            reading = read(letter)
            if reading and (not reading.digest or reading.campaign in found):
                topic = letter.source.topic
                value = parser.stamped(topic, letter.value or b"", max(letter.appended_at_ms, 1))
                publisher.send(topic, [(letter.key, value, None)])
                sent_back += 1
                if reading.digest and reading.digest not in found[reading.campaign]:
                    without_decision += 1
            else:
                again = letter.model_dump_json().encode()
                publisher.send(layout.dead_letters.name, [(None, again, None)])
                still_bad += 1
                in_repair += reading is not None
            if (sent_back + still_bad) % _FLUSH_EVERY == 0:
                publisher.flush()
        publisher.flush()
        letters.mark_retried()
    return Retried(sent_back, still_bad, in_repair, without_decision)


class _Reader(NamedTuple):
    parser: Parser
    layout: Layout
    campaigns: Mapping[str, Campaign]

    def __call__(self, letter: DeadLetter) -> _Reading | None:
        """None if a worker would refuse the record again."""
        try:
            reading = None if letter.truncated else self._read(letter)
        except BadRecordError:
            return None
        return reading if reading and reading.campaign in self.campaigns else None

    def _read(self, letter: DeadLetter) -> _Reading | None:
        if letter.source.topic == self.layout.impressions.name:
            event = self.parser.impression(letter.value)
            answerable = (event["reply_partition"] or 0) < self.layout.decisions.partitions
            return _Reading(event["campaign"]) if answerable else None
        if letter.source.topic == self.layout.feedback.name:
            feedback = self.parser.feedback(letter.value, letter.appended_at_ms)
            if feedback.flaw(self.campaigns.get(feedback.campaign)):
                return None
            digest = b"" if feedback.kind == "skipped" else digest_of(feedback.impression_id)
            return _Reading(feedback.campaign, digest, feedback.first_appended)
        return None
