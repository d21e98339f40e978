"""The producer's side of the three topics, in plain kafka-python, as in any integration."""

import json
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from pydantic import ValidationError

from producer.visit import Event
from schemas.events import Decision
from schemas.reading.paths import new_event
from schemas.settings import Settings
from schemas.settings.kafka_options import kafka_python_options


class KafkaLink:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._topics = settings.topics
        self._unconfirmed: deque[Any] = deque()
        self._last_feedback: dict[int, int] = {}
        self._producer = KafkaProducer(
            **kafka_python_options(settings, KafkaProducer.DEFAULT_CONFIG)
        )
        self._consumer = KafkaConsumer(
            **kafka_python_options(settings, KafkaConsumer.DEFAULT_CONFIG)
        )
        numbers = self._producer.partitions_for(self._topics.decisions)
        partitions = [TopicPartition(self._topics.decisions, number) for number in numbers]
        self._consumer.assign(partitions)
        # seek_to_end() would look the ends up only at the first poll, and could miss early answers.
        for partition, end in self._consumer.end_offsets(partitions).items():
            self._consumer.seek(partition, end)

    def close(self) -> None:
        self._consumer.close(timeout_ms=1000)
        self._producer.close(timeout=5)

    def send_impression(self, impression_id: str, fields: Event) -> None:
        paths = self._settings.impression_fields
        self._send(self._topics.impressions, {"impression_id": impression_id} | fields, paths)

    def send_feedback(self, impression_id: str, fields: Event) -> None:
        settings = self._settings
        words = settings.click_types if fields["type"] == "click" else settings.conversion_types
        fields = {"impression_id": impression_id} | fields | {"type": words[0]}
        self._send(self._topics.feedback, fields, settings.feedback_fields)

    def decisions(self, seconds: float) -> Iterator[Decision]:
        """Those that arrive within the time, or are there already."""
        while self._unconfirmed and self._unconfirmed[0].is_done:
            self._confirm_oldest()
        for messages in self._consumer.poll(seconds * 1000).values():
            for message in messages:
                try:
                    decision = Decision.model_validate_json(message.value or b"")
                except ValidationError:
                    continue  # Somebody else's record is no reason to stop clicking.
                yield decision

    def confirm(self) -> dict[int, int]:
        """Wait until Kafka has all that was sent. Returns the last feedback offsets."""
        while self._unconfirmed:
            self._confirm_oldest()
        return self._last_feedback

    def _confirm_oldest(self) -> None:
        sent = self._unconfirmed.popleft().get()
        if sent.topic == self._topics.feedback:
            self._last_feedback[sent.partition] = sent.offset

    def _send(self, topic: str, fields: Event, paths: Mapping[Any, str]) -> None:
        event = new_event(paths, **fields)
        self._unconfirmed.append(self._producer.send(topic, json.dumps(event).encode()))
