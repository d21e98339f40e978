"""The other ways to run a bandit on Kafka in Python, each written the plain way.

Usage: python -m benchmarks.peers NAME, with the servers and namespace in the ADBANDIT_* variables.
"""

import gc
import json
import os
import random
import sys
import tempfile
from bisect import bisect_right
from collections import OrderedDict

import redis

SERVERS = os.environ["ADBANDIT_KAFKA_BOOTSTRAP_SERVERS"]
NAMESPACE = os.environ["ADBANDIT_NAMESPACE"]
IMPRESSIONS, DECISIONS, FEEDBACK = (
    f"{NAMESPACE}.{topic}" for topic in ("impressions", "decisions", "feedback")
)
# Where load.py puts the id. A decision is keyed by it, also when its impression had no key.
ID_BYTES = slice(18, 54)
ARMS = [f"ad-{number}" for number in range(10)]


class InRedis:
    """Thompson sampling with one read and one write per impression."""

    def __init__(self):
        self._redis = redis.Redis.from_url(os.environ["ADBANDIT_REDIS_URL"], decode_responses=True)

    def decide(self, event):
        counts = self._redis.hgetall(NAMESPACE)

        def draw(arm):
            shown, clicks = int(counts.get(f"shown:{arm}", 0)), int(counts.get(f"clicks:{arm}", 0))
            return random.betavariate(1 + clicks, 1 + max(shown - clicks, 0))

        arm = max(ARMS, key=draw)
        self._redis.hincrby(NAMESPACE, f"shown:{arm}")
        return event | {"arm": arm}

    def click(self, event):
        self._redis.hincrby(NAMESPACE, f"clicks:{event['arm']}")


class InRiver:
    def __init__(self):
        from river import bandit, proba

        self._policy = bandit.ThompsonSampling(reward_obj=proba.Beta())

    def decide(self, event):
        arm = self._policy.pull(ARMS)
        self._policy.update(arm, False)
        return event | {"arm": arm}

    def click(self, event):
        self._policy.update(event["arm"], True)


class InVowpal:
    """Vowpal Wabbit with the options that do best on context-tastes.toml.

    It must learn from each decision once, when it is known whether a click came. So decisions wait
    in a queue, which is short enough for a benchmark to reach the steady state.
    """

    MOST_WAITING = 5000
    AGE_EDGES = (-1.15, -0.67, -0.32, 0, 0.32, 0.67, 1.15)

    def __init__(self):
        from benchmarks.vowpal_model import TASTES_OPTIONS, Model

        self._model, self._waiting = Model(TASTES_OPTIONS), OrderedDict()

    def decide(self, event):
        context = event["context"] | {"age": bisect_right(self.AGE_EDGES, event["context"]["age"])}
        viewer = " ".join([f"{name}={value}" for name, value in context.items()])
        chances = self._model.chances(viewer, ARMS)
        [arm] = random.choices(range(len(ARMS)), chances)
        self._waiting[event["impression_id"]] = viewer, ARMS, arm, chances[arm]
        if len(self._waiting) > self.MOST_WAITING:
            _, oldest = self._waiting.popitem(last=False)
            self._model.learn(*oldest, clicked=False)
        return event | {"arm": ARMS[arm], "probability": chances[arm]}

    def click(self, event):
        if decision := self._waiting.pop(event["impression_id"], None):
            self._model.learn(*decision, clicked=True)


def kafka_python(bandit):
    """With no bandit it only copies, which is the limit for anything built on kafka-python."""
    from kafka import KafkaConsumer, KafkaProducer

    # The same client options as adbandit's, so that the limit is a fair one.
    shared = {"bootstrap_servers": SERVERS, "metrics_enabled": False}
    topics = [IMPRESSIONS, FEEDBACK] if bandit else [IMPRESSIONS]
    consumer = KafkaConsumer(*topics, group_id=NAMESPACE, auto_offset_reset="earliest", **shared)
    producer = KafkaProducer(batch_size=128 * 1024, **shared)
    while True:
        for messages in consumer.poll(250, max_records=8000).values():
            for message in messages:
                if not bandit:
                    producer.send(DECISIONS, message.value, message.key or message.value[ID_BYTES])
                elif message.topic == FEEDBACK:
                    bandit.click(json.loads(message.value))
                else:
                    decision = bandit.decide(json.loads(message.value))
                    producer.send(DECISIONS, json.dumps(decision).encode(), message.key)


def confluent_copy():
    """The limit for anything built on confluent-kafka, with adbandit's client options."""
    from confluent_kafka import Consumer, Producer

    shared = {"bootstrap.servers": SERVERS, "socket.nagle.disable": True}
    reading = {"fetch.queue.backoff.ms": 5, "fetch.wait.max.ms": 250}
    consumer = Consumer(shared | reading | {"group.id": NAMESPACE, "auto.offset.reset": "earliest"})
    writing = {"enable.idempotence": True, "linger.ms": 1, "partitioner": "murmur2_random"}
    producer = Producer(shared | writing | {"queue.buffering.max.messages": 0})
    consumer.subscribe([IMPRESSIONS])
    while True:
        first = consumer.poll(0.25)
        for message in [first, *consumer.consume(8000, 0)] if first else ():
            value = message.value()
            producer.produce(DECISIONS, value, message.key() or value[ID_BYTES])
        producer.poll(0)


def quix(bandit):
    from quixstreams import Application

    with tempfile.TemporaryDirectory() as state:
        app = Application(
            SERVERS,
            consumer_group=NAMESPACE,
            auto_offset_reset="earliest",
            state_dir=state,
            loglevel="ERROR",
        )
        app.dataframe(app.topic(IMPRESSIONS)).apply(bandit.decide).to_topic(app.topic(DECISIONS))
        app.dataframe(app.topic(FEEDBACK)).update(bandit.click)
        app.run()


if __name__ == "__main__":
    # As adbandit does, so that this setting explains no difference.
    gc.set_threshold(200_000)
    {
        "copy": lambda: kafka_python(None),
        "confluent-copy": confluent_copy,
        "plain-loop": lambda: kafka_python(InRedis()),
        "quix-redis": lambda: quix(InRedis()),
        "quix-river": lambda: quix(InRiver()),
        "quix-vowpal": lambda: quix(InVowpal()),
    }[sys.argv[1]]()
