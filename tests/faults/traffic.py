"""Known traffic: impressions with repeats, and an audience that clicks, twice at times."""

import json
import random
import threading
import time
from contextlib import suppress

from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError

ARMS = {"A": 0.1, "B": 0.2, "C": 0.3}
CONTEXT = {"device": "category", "age": [30], "page": "category"}
_MOST_UNSENT = 20_000


class Traffic:
    def __init__(self, world, campaigns, rate, seed=0):
        self.sent = 0
        self._world, self._campaigns, self._rate = world, campaigns, rate
        self._rng = random.Random(seed)
        self._stop = threading.Event()
        # Fewer, larger batches leave the cores to the other tests.
        self._producer = world.kafka_client(
            KafkaProducer, linger_ms=80, delivery_timeout_ms=600_000
        )
        self._consumer = world.kafka_client(KafkaConsumer, auto_offset_reset="earliest")
        self._unsent = []
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._error = None
        self._thread.start()

    def stop(self):
        self._stop.set()
        self._thread.join()
        self._producer.flush(120)
        self._producer.close(5)
        self._consumer.close()
        if self._error:
            raise self._error

    def _run(self):
        try:
            topic = self._world.topics.decisions
            numbers = self._producer.partitions_for(topic)
            self._consumer.assign([TopicPartition(topic, number) for number in numbers])
            began = time.monotonic()
            while not self._stop.is_set():
                self._unsent = [future for future in self._unsent if not future.is_done]
                due = min((time.monotonic() - began) * self._rate, self.sent + 1000)
                while self.sent < due and len(self._unsent) < _MOST_UNSENT:
                    self._impress()
                with suppress(KafkaError):
                    for records in self._consumer.poll(80, max_records=2000).values():
                        for record in records:
                            self._react(json.loads(record.value))
        except Exception as error:
            self._error = error

    def _impress(self):
        rng, topics = self._rng, self._world.topics
        self.sent += 1
        event = {"impression_id": f"i-{self.sent}", "campaign": rng.choice(self._campaigns)}
        for _ in range(2 if rng.random() < 0.05 else 1):
            self._send(topics.impressions, event | self._viewer())
        # A caller that gives up at once: its word may reach a worker before the impression does.
        if rng.random() < 0.02:
            self._send(topics.feedback, event | {"type": "not_shown"})
        if rng.random() < 0.01:
            self._send(topics.feedback, event | {"impression_id": f"nobody-{self.sent}"})

    def _viewer(self):
        """New pages keep coming, so that workers race to give them places during the faults."""
        rng = self._rng
        context = {
            "device": rng.choice(["phone", "tv", None, [1]]),
            "age": rng.randrange(70),
            "page": self.sent // 100 % 40,
            "undeclared": self.sent,
        }
        return {
            "segment": rng.choice(["de", "fr", None]),
            "context": rng.choice([context, context, None]),
            "eligible_arms": rng.choice([None, None, rng.sample(list(ARMS), 2)]),
        }

    def _react(self, decision):
        rng, topic = self._rng, self._world.topics.feedback
        event = {key: decision[key] for key in ("impression_id", "campaign")}
        if rng.random() < ARMS.get(decision["arm"], 0):
            for _ in range(2 if rng.random() < 0.2 else 1):
                self._send(topic, event)
        if rng.random() < 0.01:
            self._send(topic, event | {"type": "not_shown"})

    def _send(self, topic, event):
        self._unsent.append(self._producer.send(topic, json.dumps(event).encode()))
