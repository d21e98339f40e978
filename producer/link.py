"""The producer's side of the three topics, in plain kafka-python, as in any integration."""

import json
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from pydantic import ValidationError

from schemas.events import Decision
from schemas.kafka_options import kafka_python_options
from schemas.paths import new_event
from schemas.settings import Settings


class Link:
    def __init__(self, settings: Settings, campaign: str) -> None:
        self._settings = settings
        self._topics = settings.topics
        self._campaign = campaign
        self._unconfirmed: deque[Any] = deque()
        self._last_clicks: dict[int, int] = {}
        self._producer = KafkaProducer(
            **kafka_python_options(settings, KafkaProducer.DEFAULT_CONFIG)
        )
        self._consumer = KafkaConsumer(
            **kafka_python_options(settings, KafkaConsumer.DEFAULT_CONFIG)
        )
        numbers = self._producer.partitions_for(self._topics.decisions)
        places = [TopicPartition(self._topics.decisions, number) for number in numbers]
        self._consumer.assign(places)
        # seek_to_end() would look the ends up only at the first poll, and could miss early answers.
        for place, end in self._consumer.end_offsets(places).items():
            self._consumer.seek(place, end)

    def close(self) -> None:
        self._consumer.close(timeout_ms=1000)
        self._producer.close(timeout=5)

    def send_impression(self, impression_id: str) -> None:
        self._send(self._topics.impressions, impression_id, self._settings.impression_fields)

    def send_click(self, impression_id: str) -> None:
        kind = self._settings.click_types[0]
        self._send(self._topics.feedback, impression_id, self._settings.feedback_fields, type=kind)

    def decisions(self, seconds: float) -> Iterator[Decision]:
        """Those for this campaign that arrive within the time, or are there already."""
        while self._unconfirmed and self._unconfirmed[0].is_done:
            self._confirm_oldest()
        for messages in self._consumer.poll(seconds * 1000).values():
            for message in messages:
                try:
                    decision = Decision.model_validate_json(message.value or b"")
                except ValidationError:
                    continue  # Somebody else's record is no reason to stop clicking.
                if decision.campaign == self._campaign:
                    yield decision

    def confirm(self) -> dict[int, int]:
        """Wait until Kafka has all that was sent. Returns the last click's offset by partition."""
        while self._unconfirmed:
            self._confirm_oldest()
        return self._last_clicks

    def _confirm_oldest(self) -> None:
        sent = self._unconfirmed.popleft().get()
        if sent.topic == self._topics.feedback:
            self._last_clicks[sent.partition] = sent.offset

    def _send(self, topic: str, impression_id: str, paths: Mapping[Any, str], **more: str) -> None:
        event = new_event(paths, impression_id=impression_id, campaign=self._campaign, **more)
        self._unconfirmed.append(self._producer.send(topic, json.dumps(event).encode()))
