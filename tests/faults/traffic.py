"""Known traffic: impressions with repeats, and an audience that clicks and buys, twice at times."""

import heapq
import json
import random
import threading
import time
from contextlib import suppress

from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError

ARMS = {"A": 0.1, "B": 0.2, "C": 0.3}
CONTEXT = {"device": "category", "age": [30], "page": "category"}
# Fewer, larger batches leave the cores to the other tests.
_BATCH_MS = 150
_MOST_UNSENT = 20_000
# For the rig's shortest windows: inside the click window, in its grace, past that, and too late.
_SECONDS_TO_BUY = [0, 0, 0, 4, 14, 17]
_SECONDS_TO_COME_AGAIN = 21


class Traffic:
    def __init__(self, world, campaigns, rate, seed=0):
        self.sent = 0
        self._world, self._campaigns, self._rate = world, campaigns, rate
        self._rng = random.Random(seed)
        self._stop = threading.Event()
        self._producer = world.kafka_client(
            KafkaProducer, linger_ms=_BATCH_MS, delivery_timeout_ms=600_000
        )
        self._consumer = world.kafka_client(KafkaConsumer, auto_offset_reset="earliest")
        self._unsent, self._scheduled = [], []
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
                while self._scheduled and self._scheduled[0][0] < time.monotonic():
                    self._publish(*heapq.heappop(self._scheduled)[1:])
                with suppress(KafkaError):
                    for records in self._consumer.poll(_BATCH_MS, max_records=2000).values():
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
        if rng.random() < 0.05:
            self._send(topics.impressions, event, after=_SECONDS_TO_COME_AGAIN)
        # A caller that gives up at once: its word may reach a worker before the impression does.
        if rng.random() < 0.02:
            slot = rng.choice([None, None, 1, 2])
            self._send(topics.feedback, event | {"type": "not_shown", "slot": slot})
        if rng.random() < 0.01:
            self._send(topics.feedback, event | {"impression_id": f"nobody-{self.sent}"})

    def _viewer(self):
        """New pages keep coming, so that workers race to give them counters during the faults."""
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
            "slots": rng.choice([None, None, None, 1, 2, 4]),
            "user_id": rng.choice([None, f"user-{rng.randrange(50)}"]),
        }

    def _react(self, decision):
        if decision["campaign"] not in self._campaigns:
            return
        rng, topic = self._rng, self._world.topics.feedback
        event = {key: decision[key] for key in ("impression_id", "campaign")}
        arms = decision.get("arms") or [decision["arm"]]
        for slot, arm in enumerate(arms, start=1):
            own = event | rng.choice([{"slot": slot}, {"slot": slot}, {"arm": arm}, {}])
            clicks = rng.random() < ARMS.get(arm, 0)
            for _ in range(clicks * (2 if rng.random() < 0.2 else 1)):
                self._send(topic, own)
            if arm and rng.random() < (0.3 if clicks else 0.03):
                self._buy(rng.choice([own, own, event]), decision["decided_at"])
            if rng.random() < 0.01:
                self._send(topic, own | {"type": "not_shown"})
        if decision["arm"] and rng.random() < 0.01:
            kind = rng.choice(["click", "conversion", "not_shown"])
            stray = rng.choice([{"slot": len(arms) + 1}, {"arm": "another"}])
            self._send(topic, event | {"type": kind} | stray)

    def _buy(self, event, shown_at):
        """There are few event ids, so some orders are copies that differ in value or slot."""
        rng = self._rng
        for _ in range(rng.choice([1, 1, 2, 3])):
            order = {
                "type": "conversion",
                "event_id": rng.choice([None, "first", 2]),
                "value": rng.choice([None, -1, "59.90", 10**6, *[rng.randrange(9999) / 100] * 4]),
                "timestamp": rng.choice([None, None, None, shown_at]),
            }
            self._send(self._world.topics.feedback, event | order, rng.choice(_SECONDS_TO_BUY))

    def _send(self, topic, event, after=0):
        value = json.dumps(event).encode()
        if after:
            heapq.heappush(self._scheduled, (time.monotonic() + after, topic, value))
        else:
            self._publish(topic, value)

    def _publish(self, topic, value):
        self._unsent.append(self._producer.send(topic, value))
