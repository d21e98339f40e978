"""`make bench`: throughput beside the alternatives, latency, idle load and Redis's costs.

Name some parts to run only those. `soak` runs only when it is named. With `--versus COMMIT`, it
compares each shape's throughput with that of another commit instead.
"""

import argparse
import contextlib
import io
import sys
import tempfile
import time
from contextlib import closing
from itertools import product
from pathlib import Path

import numpy as np
import psutil
import redis

from adbandit.services.local import LocalKafka, LocalRedis, running
from benchmarks import in_process
from benchmarks.load import Audience, Shape, open_producer, pour
from benchmarks.versus import compare_with
from tests.store.bench import Bench as StoreBench
from tests.support.ports import free_port
from tests.support.servers import ROOT
from tests.support.waiting import eventually
from tests.support.world import World
from worker.store.scripts import script

CLIENTS = ("kafka-python", "confluent-kafka")
# With the impressions that keep each busy for a few seconds.
CONTENDERS = {
    "plain-loop": 25_000,
    "quix-redis": 50_000,
    "quix-river": 200_000,
    "copy": 200_000,
    "kafka-python": 200_000,
    "confluent-kafka": 800_000,
}
RATIOS = [
    ("kafka-python", "plain-loop", 5),
    ("kafka-python", "quix-redis", 3.5),
    ("kafka-python", "copy", 0.7),
    ("confluent-kafka", "quix-redis", 15),
    ("confluent-kafka", "quix-river", 2),
]
SHAPES = {
    "plain": Shape(),
    "1,000 campaigns": Shape(campaigns=1000),
    "1,000 ads": Shape(ads=1000),
    "eligible_arms": Shape(eligible=True),
}


class Bench:
    def __init__(self, folder, kafka, store, rounds):
        self._folder, self._rounds = folder, rounds
        self._servers = {"kafka_bootstrap_servers": kafka.address, "redis_url": store.url}

    @contextlib.contextmanager
    def _world(self, name, shape, **terms):
        client = name if name in CLIENTS else CLIENTS[0]
        world = World(self._folder, **self._servers, partitions=6, kafka_client=client)
        try:
            shape.create(world, **terms)
            yield world
        finally:
            with contextlib.redirect_stdout(io.StringIO()):
                world.close()
            world.redis.flushall()

    def _start(self, world, name):
        if name in CLIENTS:
            return world.start_worker()
        python = ROOT / ".venv-bench/bin/python" if name.startswith("quix") else sys.executable
        return world.start(python, ROOT / "benchmarks/peers.py", name)

    def _drain(self, name, shape):
        """Impressions per second in the middle of a backlog, and Redis's µs for each."""
        count = CONTENDERS[name]
        with self._world(name, shape) as world:
            pour(world, shape, count)
            child = self._start(world, name)
            topic, marks = world.layout().decisions, []
            with closing(Audience(world)):
                for goal in (0.25 * count, 0.9 * count):
                    while (done := sum(world.kafka.ends(topic)[topic.id])) < goal:
                        child.require_running(name)
                        time.sleep(0.05)
                    info = world.redis.info("cpu")
                    marks.append(
                        (done, time.monotonic(), info["used_cpu_user"] + info["used_cpu_sys"])
                    )
            done, seconds, redis_seconds = np.subtract(marks[1], marks[0])
            return done / seconds, 1e6 * redis_seconds / done

    def _alternate(self, runs):
        """Medians over rounds that take the contenders in turn."""
        rounds = [
            {key: self._drain(*run) for key, run in runs.items()} for _ in range(self._rounds)
        ]
        return {key: np.median([each[key] for each in rounds], axis=0) for key in runs}

    def throughput(self):
        rates = self._alternate({name: (name, Shape()) for name in CONTENDERS})
        for name, (rate, _) in rates.items():
            print(f"{'adbandit on ' * (name in CLIENTS)}{name}: {rate:,.0f}/s")
        for ours, theirs, target in RATIOS:
            print(
                f"{ours} over {theirs}: {rates[ours][0] / rates[theirs][0]:.2f} (target {target})"
            )

    def shapes(self):
        for client in CLIENTS:
            results = self._alternate({label: (client, shape) for label, shape in SHAPES.items()})
            for label, (rate, redis_us) in results.items():
                share = rate / results["plain"][0]
                print(
                    f"{client}, {label}: {rate:,.0f}/s, {share:.0%}, Redis {redis_us:.1f} µs each"
                )

    def _latency(self, name, with_idle, rate=3000, warm_up=40, seconds=20):
        """p50 and p99, in milliseconds."""
        shape = Shape(campaigns=200)
        with self._world(name, shape) as world:
            child = self._start(world, name)
            producer, sent_at, sent = open_producer(world, 0.2), {}, 0
            with closing(Audience(world, sent_at)) as audience:
                began = time.monotonic()
                while (elapsed := time.monotonic() - began) < warm_up + seconds:
                    while sent < elapsed * rate:
                        key, value = shape.impression()
                        if elapsed > warm_up:
                            sent_at[key] = time.monotonic()
                        producer.produce(world.topics.impressions, value)
                        sent += 1
                    producer.poll(0)
                    time.sleep(0.002)
                producer.flush()
                eventually(lambda: not sent_at)
            if with_idle:
                time.sleep(35)
                idle = psutil.Process(child.process.pid).cpu_percent(20)
                print(f"{name}: idle at {idle:.1f}% of a core")
            return 1000 * np.percentile(audience.latencies, [50, 99])

    def latency(self):
        results = {name: [] for name in (*CLIENTS, "copy")}
        for round_ in range(self._rounds):
            for name, rounds in results.items():
                rounds.append(self._latency(name, with_idle=name in CLIENTS and not round_))
        for name, rounds in results.items():
            p50, p99 = np.median(rounds, axis=0)
            each = ", ".join(f"{a:.1f}/{b:.0f}" for a, b in rounds)
            print(f"{name}: p50 {p50:.1f} ms, p99 {p99:.1f} ms (rounds: {each})")

    python = staticmethod(in_process.report)

    def memory(self, count=300_000):
        for label, shape in (("1 campaign", Shape()), ("200 campaigns", Shape(campaigns=200))):
            with self._world(CLIENTS[1], shape) as world:
                before = world.redis.info("memory")["used_memory"]
                pour(world, shape, count)
                world.start_worker()
                with closing(Audience(world)):
                    world.settle()
                world.settle()
                each = (world.redis.info("memory")["used_memory"] - before) / count
                print(f"{label}: {each:.0f} bytes of Redis per remembered decision")
        with self._world(CLIENTS[1], Shape()) as world:
            store = StoreBench(world.store)
            before = world.redis.info("memory")["used_memory"]
            for number in range(count):
                store.decide(store.impression(str(number), at=2**41))
            each = (world.redis.info("memory")["used_memory"] - before) / count
            print(f"1 campaign, one impression per batch: {each:.0f} bytes")

    def soak(self, count=10_000_000, step=100_000):
        with self._world(CLIENTS[1], Shape(), window="5s", max_age="10s") as world:
            worker = psutil.Process(world.start_worker().process.pid)
            world.redis.config_set("slowlog-log-slower-than", 500, "slowlog-max-len", 100_000)
            began = time.monotonic()
            with closing(Audience(world)):
                for sent in range(step, count + 1, step):
                    pour(world, Shape(), step)
                    world.settle()
                    if sent % (count // 10) == 0:
                        print(
                            f"{sent:>10,} after {time.monotonic() - began:3.0f} s: "
                            f"Redis {world.redis.info('memory')['used_memory'] >> 20} MB, "
                            f"{world.state('c-0').remembered:,} remembered, "
                            f"worker {worker.memory_info().rss >> 20} MB"
                        )
            slow = redis.Redis.from_url(self._servers["redis_url"]).slowlog_get(100_000)
            forget = script("forget").sha.encode()
            steps = [entry["duration"] / 1000 for entry in slow if forget in entry["command"]]
            median, p99, longest = np.percentile(steps, [50, 99, 100])
            print(
                f"Steps of forgetting: median {median:.1f} ms, p99 {p99:.1f} ms, "
                f"longest {longest:.1f} ms"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["throughput", "shapes", "latency", "memory", "python"]
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--versus", metavar="COMMIT")
    parser.add_argument("--client", choices=CLIENTS, help="with --versus, only this one")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory(prefix="adbandit-bench-") as scratch:
        folder = Path(scratch)
        kafka, store = (
            LocalKafka(folder / "kafka", free_port()),
            LocalRedis(folder / "redis", free_port()),
        )
        kafka.java_options = []
        with running([kafka, store], keep_data=False):
            if options.versus:
                cases = product([options.client] if options.client else CLIENTS, SHAPES)
                servers = kafka.address, store.url
                compare_with(options.versus, folder, servers, cases, options.rounds)
                return
            bench = Bench(folder, kafka, store, options.rounds)
            for part in options.parts:
                print(f"\n## {part}")
                getattr(bench, part)()


if __name__ == "__main__":
    main()
