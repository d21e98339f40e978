"""Campaigns at the stated limits, their traffic, and processes that run under a memory cap."""

import json
import re
import threading
from contextlib import suppress
from pathlib import Path

import confluent_kafka
import numpy as np
import psutil

from schemas.errors import UnavailableError
from schemas.limits import (
    MAX_ARMS,
    MAX_ATTRIBUTES,
    MAX_ID_LENGTH,
    MAX_NAME_LENGTH,
    MAX_RECORD_BYTES,
    MAX_SLOTS,
)
from tests.support.waiting import eventually
from tests.support.world import ADBANDIT
from worker.kafka import group
from worker.store.keys import campaign_key

CAP_MB = 500


def _megabytes(pid, file, field):
    """Zero once the process has ended."""
    with suppress(OSError):
        amounts = re.findall(rf"{field}:\s+(\d+) kB", Path(f"/proc/{pid}/{file}").read_text())
        return sum(map(int, amounts)) * 1024 // 10**6
    return 0


class Capped:
    """A command that is killed once it and its children have passed the cap, as in a container."""

    def __init__(self, world, *arguments, env=None, cap_mb=CAP_MB):
        self.child = world.start(*ADBANDIT, *arguments, env=env)
        self.peak_mb, self._cap_mb, self._world = 0, cap_mb, world
        self._ended = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        while self._measure() and not self._ended.wait(0.05):
            if self.peak_mb > self._cap_mb:
                self.child.process.kill()
        self._ended.set()

    def _measure(self):
        """Whether it is still running."""
        pid = self.child.process.pid
        peak, together = (_megabytes(pid, "status", field) for field in ("VmHWM", "VmRSS"))
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(pid).children():
                peak = max(peak, _megabytes(child.pid, "status", "VmHWM"))
                # The pages that a fork still shares are counted with its parent.
                together += _megabytes(child.pid, "smaps_rollup", "Private_(?:Clean|Dirty)")
        self.peak_mb = max(self.peak_mb, peak, together)
        return self.child.process.poll() is None

    def until(self, is_done, seconds=300):
        """Fails as soon as the process has ended."""

        def is_over():
            # A large fold may keep Redis from answering for a moment.
            with suppress(UnavailableError):
                return self._ended.is_set() or is_done()

        eventually(is_over, seconds)
        is_alive = self._measure()
        assert is_alive and self.peak_mb <= self._cap_mb, f"ended at {self.peak_mb} MB"

    def settle(self, seconds=300):
        """Wait until it has committed all that was sent."""
        admin, layout = self._world.kafka, self._world.layout()
        inputs = layout.impressions, layout.feedback

        def is_settled():
            return not any(
                group.lag(layout, admin.ends(*inputs), admin.committed(*inputs)).values()
            )

        self.until(is_settled, seconds)

    def wait(self, seconds=300):
        """Its exit status."""
        assert self._ended.wait(seconds), f"still running at {self.peak_mb} MB"
        return self.child.process.wait()


class Shape:
    """A campaign and its traffic. By default it is at every limit at once."""

    def __init__(
        self, ads=MAX_ARMS, attributes=MAX_ATTRIBUTES, labels=50, slots=MAX_SLOTS, plain=False
    ):
        """A `plain` one has short names, and only attributes, slots and clicks."""
        self._plain, self._labels, self._slots = plain, labels, slots
        self.arms = [self._name(f"ad {n}") for n in range(ads)]
        self.attributes = [self._name(f"a{n}") for n in range(attributes)]

    def _name(self, start):
        return start if self._plain else start.ljust(MAX_NAME_LENGTH, "-")

    def _id(self, number):
        return str(number).ljust(0 if self._plain else MAX_ID_LENGTH, "-")

    def create(self, world, name="spring"):
        terms = {"context": dict.fromkeys(self.attributes, "category"), "max_age": "1h"}
        if not self._plain:
            terms |= {"goal": "revenue", "conversion_window": "30d", "holdout": 0.1}
            terms["prove"] = True
        return world.create(name, self.arms, **terms)

    def impressions(self, numbers, campaign="spring"):
        for number in numbers:
            rng = np.random.default_rng(number)
            # Values get counters as they first come. With few at first, every attribute gets some.
            labels = self._labels if self._plain or number > 300 else 1 + number // 250
            *drawn, segment = rng.integers(labels, size=len(self.attributes) + 1).tolist()
            context = {a: self._name(f"v{n}") for a, n in zip(self.attributes, drawn, strict=True)}
            event = {"impression_id": self._id(number), "campaign": campaign}
            event |= {"context": context, "slots": self._slots}
            if not self._plain:
                event |= {"segment": self._name(f"s{segment}"), "user_id": self._id(number % 5000)}
                if number % 4 == 3:
                    first = int(rng.integers(len(self.arms) // 2))
                    event["eligible_arms"] = self.arms[first : first + 1150]
            yield event

    def feedback(self, numbers, campaign="spring"):
        """A click for every other impression, and an order for every other click."""
        for number in numbers[::2]:
            rng = np.random.default_rng(number)
            slot = int(min(rng.zipf(1.3), self._slots))
            click = {"impression_id": self._id(number), "campaign": campaign, "slot": slot}
            yield click
            if number % 4 == 0 and not self._plain:
                value = round(float(rng.lognormal(3, 2)), 2)
                yield click | {"type": "conversion", "value": value, "event_id": self._id(number)}


def at_the_size_limit(event):
    """Filled up with what takes most memory once it is parsed."""
    room = MAX_RECORD_BYTES - len(json.dumps(event)) - 100
    return event | {"context": event.get("context", {}) | {"junk": [{}] * (room // len("{}, "))}}


def send_compressed(world, topic, events):
    """Each event is a dict, or its JSON."""
    errors = []
    producer = confluent_kafka.Producer(
        {
            "bootstrap.servers": world.settings.kafka_bootstrap_servers,
            "enable.idempotence": True,
            "compression.type": "zstd",
            "linger.ms": 100,
            "on_delivery": lambda error, _: error and errors.append(error),
        }
    )
    for number, event in enumerate(events):
        value = json.dumps(event) if isinstance(event, dict) else event
        producer.produce(topic, value, partition=number % world.settings.partitions)
        if number % 500 == 499:
            producer.flush(60)
    assert (producer.flush(60), errors) == (0, [])


def is_folded(world, campaign="spring"):
    return not world.store.command("HLEN", campaign_key(world.store.namespace, campaign, "recent"))
