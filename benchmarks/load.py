"""The speed benchmarks' traffic. It uses confluent-kafka, to leave the cores to the worker."""

import json
import random
import threading
import time
import uuid
from contextlib import closing
from typing import NamedTuple

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from benchmarks import viewers
from schemas.campaign import Campaign
from tests.support.aged import HOLDOUT, aged_tally, write_history
from tests.support.waiting import eventually
from worker.store.presence import redis_now

CLICK_SHARE, ORDERS_PER_CLICK = 0.05, 0.2
_CONTEXTS = viewers.contexts()


class Shape(NamedTuple):
    campaigns: int = 1
    ads: int = 10
    eligible: bool = False
    aged: bool = False
    """With segments, a holdout and 30 days of history."""
    segments: int = 64
    paused: int = 0
    """How many of the ads."""
    prefix: str = "c"
    context: bool = False
    """With seven attributes, which take the place of segments."""
    conversions: bool = False
    """With the goal revenue, and an order after some of the clicks."""
    slots: int = 1
    users: int = 0
    prove: bool = False

    @property
    def arms(self):
        return [f"ad-{number}" for number in range(self.ads)]

    def create(self, world, **terms):
        """All at once: one by one, a thousand campaigns would take most of the run."""
        layout, now = world.layout(), redis_now(world.store)
        starts = world.kafka.ends(layout.decisions, layout.feedback)
        names = [f"{self.prefix}-{number}" for number in range(self.campaigns)]
        terms |= {"arms": self.arms, "paused": self.arms[: self.paused]}
        terms |= {"holdout": HOLDOUT} if self.aged else {}
        terms |= {"context": viewers.SCENARIO.declared} if self.context else {}
        terms |= {"goal": "revenue"} if self.conversions else {}
        terms |= {"prove": True} if self.prove else {}
        for name in names:
            campaign = Campaign(name=name, generation=now, starts=starts, **terms)
            world.definitions.save(campaign, None, from_nothing=True)
            world.producer.send(
                layout.campaigns.name, campaign.model_dump_json().encode(), campaign.name.encode()
            )
        world.producer.flush()
        assert set(names) <= set(world.campaigns().published())
        if self.aged and self.context:
            write_history(world.store, names, viewers.history(self.arms, now // 1000))
        elif self.aged:
            write_history(world.store, names, aged_tally(self.arms, now // 1000, self.segments))

    def impression(self, campaign=None):
        """Its id and its JSON. The campaign is given by its number, or else drawn."""
        id_, more = str(uuid.UUID(int=random.getrandbits(128))), ""
        if self.eligible:
            active = range(self.paused, self.ads)
            eligible = [f"ad-{n}" for n in random.sample(active, random.randint(2, 8))]
            more = f',"eligible_arms":{json.dumps(eligible)}'
        if self.context:
            more += f',"context":{next(_CONTEXTS)}'
        elif self.aged:
            more += f',"segment":"s-{random.randrange(self.segments)}"'
        if self.slots > 1:
            more += f',"slots":{self.slots}'
        if self.users:
            more += f',"user_id":"user-{random.randrange(self.users)}"'
        name = f"{self.prefix}-{random.randrange(self.campaigns) if campaign is None else campaign}"
        return id_, f'{{"impression_id":"{id_}","campaign":"{name}"{more}}}'


def _options(world):
    return {
        "bootstrap.servers": world.settings.kafka_bootstrap_servers,
        "socket.nagle.disable": True,
    }


def open_producer(world, linger_ms):
    batching = {
        "linger.ms": linger_ms,
        "batch.size": 64 * 1024,
        "sticky.partitioning.linger.ms": 10,
    }
    # Without a limit, tiny requests queue for seconds at a busy broker, and count as latency.
    return Producer(_options(world) | batching | {"max.in.flight": 5})


def pour(world, shape, count):
    producer = open_producer(world, 20)
    for number in range(count):
        key, value = shape.impression()
        producer.produce(world.topics.impressions, value, key)
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()


class Audience(threading.Thread):
    """Clicks on 5% of all decisions. Unless it is timing them, it reads only one partition."""

    def __init__(self, world, sent_at=None):
        super().__init__(daemon=True)
        self.latencies, self._sent_at = [], sent_at
        self._world, self._done = world, threading.Event()
        self._partitions = 1 if sent_at is None else world.settings.partitions
        # Timing passes over older decisions, which it would otherwise have to read first.
        topic = world.layout().decisions
        self._starts = [OFFSET_BEGINNING] if sent_at is None else world.kafka.ends(topic)[topic.id]
        self.start()

    def run(self):
        topics, producer = self._world.topics, open_producer(self._world, 20)
        consumer = Consumer(
            _options(self._world) | {"group.id": "audience", "enable.auto.commit": False}
        )
        consumer.assign([TopicPartition(topics.decisions, *at) for at in enumerate(self._starts)])
        share = CLICK_SHARE * self._world.settings.partitions / self._partitions
        while not self._done.is_set():
            producer.poll(0)
            first = consumer.poll(0.1)
            for message in [first, *consumer.consume(5000, 0)] if first else ():
                if self._sent_at is not None and (
                    at := self._sent_at.pop(message.key().decode(), None)
                ):
                    self.latencies.append((at, time.monotonic() - at))
                if random.random() < share:
                    decision = json.loads(message.value())
                    click = {key: decision.get(key) for key in ("impression_id", "campaign", "arm")}
                    if "arms" in decision:
                        click["slot"] = random.randint(1, len(decision["arms"]))
                    producer.produce(topics.feedback, json.dumps(click))
                    if (
                        "conversion_window_ends_at" in decision
                        and random.random() < ORDERS_PER_CLICK
                    ):
                        order = {
                            "type": "conversion",
                            "event_id": 1,
                            "value": random.lognormvariate(3, 1),
                        }
                        producer.produce(topics.feedback, json.dumps(click | order))
        producer.flush()
        consumer.close()

    def close(self):
        self._done.set()
        self.join()


def time_decisions(world, shape, rate, seconds, beside=None):
    """Per impression, the second of the run in which it was sent, and its latency in milliseconds.

    The run starts as soon as every partition is answered. The shape `beside` gets as many
    impressions, which are not timed.
    """
    producer, topic, sent_at, sent = open_producer(world, 0.2), world.topics.impressions, {}, 0
    with closing(Audience(world, sent_at)) as audience:
        for partition in range(world.settings.partitions):
            key, value = shape._replace(campaigns=1).impression()
            sent_at[key] = time.monotonic()
            producer.produce(topic, value, partition=partition)
        producer.flush()
        eventually(lambda: not sent_at)
        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < seconds:
            while sent < elapsed * rate:
                key, value = shape.impression()
                sent_at[key] = time.monotonic()
                producer.produce(topic, value)
                if beside:
                    producer.produce(topic, beside.impression()[1])
                sent += 1
            producer.poll(0)
            time.sleep(0.002)
        producer.flush()
        eventually(lambda: not sent_at, 120)
    at, latencies = np.array([each for each in audience.latencies if each[0] >= began]).T
    return at - began, 1000 * latencies
