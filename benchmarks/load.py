"""The speed benchmarks' traffic. It uses confluent-kafka, to leave the cores to the worker."""

import json
import random
import threading
import time
import uuid
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from schemas.campaign import Campaign
from worker.store.presence import redis_now

CLICK_SHARE = 0.05


class Shape(NamedTuple):
    campaigns: int = 1
    ads: int = 10
    eligible: bool = False

    @property
    def arms(self):
        return [f"ad-{number}" for number in range(self.ads)]

    def create(self, world, **terms):
        """All at once: one by one, a thousand campaigns would take most of the run."""
        layout, now = world.layout(), redis_now(world.store)
        starts = world.kafka.ends(layout.decisions, layout.feedback)
        for number in range(self.campaigns):
            campaign = Campaign(
                name=f"c-{number}", arms=self.arms, generation=now, starts=starts, **terms
            )
            world.definitions.save(campaign, None, from_nothing=True)
            world.producer.send(
                layout.campaigns.name, campaign.model_dump_json().encode(), campaign.name.encode()
            )
        world.producer.flush()
        assert len(world.campaigns().published()) == self.campaigns

    def impression(self):
        id_, more = str(uuid.UUID(int=random.getrandbits(128))), ""
        if self.eligible:
            more = f',"eligible_arms":{json.dumps(random.sample(self.arms, random.randint(2, 8)))}'
        campaign = random.randrange(self.campaigns)
        return id_, f'{{"impression_id":"{id_}","campaign":"c-{campaign}"{more}}}'


def _options(world):
    return {
        "bootstrap.servers": world.settings.kafka_bootstrap_servers,
        "socket.nagle.disable": True,
    }


def open_producer(world, linger_ms):
    return Producer(
        _options(world)
        | {"linger.ms": linger_ms, "batch.size": 64 * 1024, "sticky.partitioning.linger.ms": 10}
    )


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
        self.start()

    def run(self):
        topics, producer = self._world.topics, open_producer(self._world, 20)
        consumer = Consumer(
            _options(self._world) | {"group.id": "audience", "enable.auto.commit": False}
        )
        consumer.assign(
            [TopicPartition(topics.decisions, p, OFFSET_BEGINNING) for p in range(self._partitions)]
        )
        share = CLICK_SHARE * self._world.settings.partitions / self._partitions
        while not self._done.is_set():
            producer.poll(0)
            first = consumer.poll(0.1)
            for message in [first, *consumer.consume(5000, 0)] if first else ():
                if self._sent_at is not None and (
                    at := self._sent_at.pop(message.key().decode(), None)
                ):
                    self.latencies.append(time.monotonic() - at)
                if random.random() < share:
                    decision = json.loads(message.value())
                    click = {key: decision.get(key) for key in ("impression_id", "campaign", "arm")}
                    producer.produce(topics.feedback, json.dumps(click))
        producer.flush()
        consumer.close()

    def close(self):
        self._done.set()
        self.join()
