"""`python -m benchmarks.formats`: a worker's throughput on Avro and Protobuf, beside JSON.

The same impressions are sent in each format. It goes by the worker's CPU time, which other work
on the machine disturbs far less than it does the clock.
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil

from adbandit.services.local import LocalRedis, running
from benchmarks.load import Shape, open_producer
from tests.support.ports import free_port
from tests.support.registries import FakeRegistry, record_schema
from tests.support.servers import local_kafka
from tests.support.world import World

AVRO_TARGET = 0.5
IMPRESSIONS = {"confluent-kafka": 150_000, "kafka-python": 80_000}
# Each with how many more fields the events have, which the worker has no use for.
SHAPES = {
    "plain": (Shape(), 0),
    "seven attributes": (Shape(context=True), 0),
    "30 unused fields": (Shape(), 30),
}
_AVRO_TYPES = {str: "string", int: "long", dict: {"type": "map", "values": "string"}}
_PROTOBUF_TYPES = {str: "string", int: "int64", dict: "map<string, string>"}


def avro_schema(example):
    """Every field is optional, as is usual in a schema that has evolved, and slowest to read."""
    types = {key: ["null", _AVRO_TYPES[type(value)]] for key, value in example.items()}
    return record_schema("Impression", **types)


def protobuf_schema(example):
    fields = (
        f"{_PROTOBUF_TYPES[type(value)]} {key} = {number};"
        for number, (key, value) in enumerate(example.items(), start=1)
    )
    return f'syntax = "proto3"; message Impression {{ {" ".join(fields)} }}'


def values_by_format(registry, shape, unused, count):
    more = {f"field_{n}": f"text {n}" if n % 2 else 1000 * n for n in range(unused)}
    events = [more | json.loads(shape.impression()[1], parse_float=str) for _ in range(count)]
    avro = registry.avro(avro_schema(events[0]))
    protobuf = registry.protobuf(protobuf_schema(events[0]))
    return {
        "JSON": [json.dumps(event, separators=(",", ":")).encode() for event in events],
        "Avro": list(map(avro, events)),
        "Protobuf": [protobuf(**event) for event in events],
    }


def microseconds_each(world, shape, values):
    """Of the worker's CPU time, from 25% to 90% of a backlog."""
    shape.create(world, max_age="10m")
    producer = open_producer(world, 20)
    for number, value in enumerate(values):
        producer.produce(world.topics.impressions, value)
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()
    worker, topic, marks = world.start_worker(), world.layout().decisions, []
    for share in (0.25, 0.9):
        while (done := sum(world.kafka.ends(topic)[topic.id])) < share * len(values):
            worker.require_running("The worker")
            time.sleep(0.05)
        marks.append((done, sum(psutil.Process(worker.process.pid).cpu_times()[:2])))
    done, seconds = np.subtract(marks[1], marks[0])
    return 1e6 * seconds / done


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--client", choices=IMPRESSIONS, default="confluent-kafka")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, closing(FakeRegistry()) as registry:
        folder = Path(scratch)
        kafka, redis = local_kafka(folder / "kafka"), LocalRedis(folder / "redis", free_port())
        settings = {"kafka_bootstrap_servers": kafka.address, "redis_url": redis.url}
        settings |= {"kafka_client": options.client, "partitions": 6}

        def measure(format_, shape, values):
            url = None if format_ == "JSON" else registry.url
            world = World(folder, **settings, schema_registry_url=url)
            with contextlib.redirect_stdout(io.StringIO()), closing(world):
                return microseconds_each(world, shape, values)

        with running([kafka, redis], keep_data=False):
            for label, (shape, unused) in SHAPES.items():
                formats = values_by_format(registry, shape, unused, IMPRESSIONS[options.client])
                rounds = [
                    [measure(format_, shape, values) for format_, values in formats.items()]
                    for _ in range(options.rounds)
                ]
                costs = dict(zip(formats, np.median(rounds, axis=0), strict=True))
                shares = (f"{f} {us:.1f} µs, {costs['JSON'] / us:.0%}" for f, us in costs.items())
                print(
                    f"{label}: {'; '.join(shares)} (Avro's target: {AVRO_TARGET:.0%})", flush=True
                )


if __name__ == "__main__":
    main()
