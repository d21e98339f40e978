"""`make bench`: throughput beside the alternatives, latency, idle load and Redis's costs.

Name some parts to run only those. `soak` runs only when it is named. With `--versus COMMIT`, it
compares each shape's throughput with that of another commit instead.
"""

import argparse
import contextlib
import io
import json
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import product
from pathlib import Path

import numpy as np
import psutil
import redis

from adbandit.services.local import LocalKafka, LocalRedis, running
from benchmarks import batches, costs, gateway, in_process
from benchmarks.load import Audience, Shape, pour, time_decisions
from benchmarks.versus import compare_with
from schemas.limits import MAX_ARMS
from tests.store.bench import Bench as StoreBench
from tests.support.http import get
from tests.support.memory import Shape as AtTheLimits
from tests.support.memory import send_compressed
from tests.support.ports import free_port
from tests.support.servers import ROOT
from tests.support.waiting import eventually
from tests.support.world import World
from worker.store.draft import read_repairs
from worker.store.scripts import script

CLIENTS = ("kafka-python", "confluent-kafka")
COPY_LOOPS = {"kafka-python": "copy", "confluent-kafka": "confluent-copy"}
# With the impressions that keep each busy for a few seconds.
CONTENDERS = {
    "plain-loop": 25_000,
    "quix-redis": 50_000,
    "quix-river": 200_000,
    "quix-vowpal": 60_000,
    "copy": 200_000,
    "kafka-python": 200_000,
    "confluent-kafka": 800_000,
}
RATIOS = [
    ("kafka-python", "plain-loop", 5),
    ("kafka-python", "quix-redis", 3.5),
    ("kafka-python", "copy", 0.7),
    ("confluent-kafka", "quix-redis", 15),
    ("confluent-kafka", "quix-river", 4),
]
SHAPES = {
    "plain": Shape(),
    "1,000 campaigns": Shape(campaigns=1000),
    "1,000 ads": Shape(ads=1000),
    "eligible_arms": Shape(eligible=True),
    "aged": Shape(aged=True),
    "1,000 aged campaigns": Shape(campaigns=1000, aged=True),
    "seven attributes": Shape(aged=True, context=True),
}
FEATURES = {
    "plain": Shape(),
    "conversions": Shape(conversions=True),
    "three slots": Shape(slots=3),
    "user ids": Shape(users=1_000_000),
    "prove": Shape(prove=True),
}
# As shares of the plain throughput.
MANY_CAMPAIGNS_TARGET, FEATURE_TARGET = 0.7, 0.5
# With seven attributes: throughput over Vowpal Wabbit's, and bytes per remembered decision.
OVER_VOWPAL_TARGET, CONTEXT_BYTES_TARGET = 3, 160
# Of p50 and p99, as multiples of the copy loop's.
LATENCY_TARGETS = (1.5, 2)
# In seconds since a new worker's first answer. By the second span, it is folding as well.
LATENCY_SPANS = {"first seconds": (0, 5), "steady": (25, 40)}
# A copy loop has nothing to warm up or to fold.
COPY_SPANS = {"first seconds": (0, 5), "steady": (5, 15)}


class Bench:
    def __init__(self, folder, kafka, store, rounds, clients=CLIENTS):
        self._folder, self._rounds, self._clients = folder, rounds, clients
        self._servers = {"kafka_bootstrap_servers": kafka.address, "redis_url": store.url}

    @contextlib.contextmanager
    def _world(self, name, shape, **terms):
        client = name if name in CLIENTS else CLIENTS[0]
        world = World(self._folder, **self._servers, partitions=6, kafka_client=client)
        try:
            shape.create(world, **terms)
            # Much history makes Redis rewrite its log, which would take a core from the run.
            eventually(lambda: not world.redis.info("persistence")["aof_rewrite_in_progress"])
            yield world
        finally:
            with contextlib.redirect_stdout(io.StringIO()):
                world.close()
            world.redis.flushall()

    def _start(self, world, name):
        if name in CLIENTS:
            return world.start_worker()
        python = ROOT / ".venv-bench/bin/python" if name.startswith("quix") else sys.executable
        return world.start(python, "-m", "benchmarks.peers", name, env={"PYTHONPATH": str(ROOT)})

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
        """Of one aged campaign."""
        names = [name for name in CONTENDERS if name != "quix-vowpal"]
        rates = self._alternate({name: (name, SHAPES["aged"]) for name in names})
        for name, (rate, _) in rates.items():
            print(f"{'adbandit on ' * (name in CLIENTS)}{name}: {rate:,.0f}/s")
        for ours, theirs, target in RATIOS:
            print(
                f"{ours} over {theirs}: {rates[ours][0] / rates[theirs][0]:.2f} (target {target})"
            )

    def shapes(self):
        for client in self._clients:
            results = self._alternate({label: (client, shape) for label, shape in SHAPES.items()})
            for label, (rate, redis_us) in results.items():
                share = rate / results["plain"][0]
                print(
                    f"{client}, {label}: {rate:,.0f}/s, {share:.0%}, Redis {redis_us:.1f} µs each"
                )
            share = results["1,000 aged campaigns"][0] / results["aged"][0]
            print(
                f"{client}, 1,000 aged campaigns over one: {share:.0%} "
                f"(target {MANY_CAMPAIGNS_TARGET:.0%})"
            )

    def features(self):
        """What conversions, slots, user ids and `prove` each leave of one campaign's throughput."""
        for client in self._clients:
            results = self._alternate({label: (client, shape) for label, shape in FEATURES.items()})
            for label, (rate, _) in results.items():
                share = rate / results["plain"][0]
                print(
                    f"{client}, {label}: {rate:,.0f}/s, {share:.0%} (target {FEATURE_TARGET:.0%})"
                )

    def _latency(self, name, shape, rate=3000):
        """For each span, p50 and p99 in milliseconds."""
        is_ours = name in CLIENTS
        spans = (LATENCY_SPANS if is_ours else COPY_SPANS).values()
        with self._world(name, shape if is_ours else Shape()) as world:
            self._start(world, name)
            at, latencies = time_decisions(world, shape, rate, max(end for _, end in spans))
        return [np.percentile(latencies[(a <= at) & (at < b)], [50, 99]) for a, b in spans]

    def latency(self):
        """At 3,000 impressions a second over 200 aged campaigns."""
        self._compare_latency(Shape(campaigns=200, aged=True))

    def _compare_latency(self, shape):
        # A new broker spends over a core on compiling its code for small requests.
        for name in COPY_LOOPS.values():
            self._latency(name, shape)
            self._latency(name, shape)
        for client in self._clients:
            pair = client, COPY_LOOPS[client]
            rounds = np.array(
                [[self._latency(name, shape) for name in pair] for _ in range(self._rounds)]
            )
            for span, (ours, copy) in zip(LATENCY_SPANS, rounds.transpose(2, 1, 3, 0), strict=True):
                for label, a, b, target in zip(
                    ("p50", "p99"), ours, copy, LATENCY_TARGETS, strict=True
                ):
                    each = ", ".join(f"{x:.1f}/{y:.1f}" for x, y in zip(a, b, strict=True))
                    print(
                        f"{client}, {span}, {label}: {np.median(a):.1f} ms, copy loop "
                        f"{np.median(b):.1f} ms, ratio {np.median(a / b):.2f} (target {target}; "
                        f"rounds: {each})"
                    )

    def context(self):
        """With seven attributes: throughput, memory, and latency over 200 aged campaigns."""
        shape, pair = SHAPES["seven attributes"], (CLIENTS[1], "quix-vowpal")
        (ours, _), (theirs, _) = self._alternate({name: (name, shape) for name in pair}).values()
        print(f"adbandit on {pair[0]}: {ours:,.0f}/s")
        print(f"Quix Streams with Vowpal Wabbit in memory: {theirs:,.0f}/s")
        print(f"{' over '.join(pair)}: {ours / theirs:.2f} (target {OVER_VOWPAL_TARGET})")
        each = self._bytes_per_decision(shape)
        print(f"{each:.0f} bytes of Redis per remembered decision (target {CONTEXT_BYTES_TARGET})")
        self._compare_latency(shape._replace(campaigns=200))

    def learning(self, rate=3000, seconds=60):
        """The age of the oldest plan in use, over 200 aged campaigns with seven attributes."""
        shape, ages = SHAPES["seven attributes"]._replace(campaigns=200), []
        with self._world(CLIENTS[1], shape) as world, ThreadPoolExecutor() as threads:
            world.start_worker("--http-port", port := free_port())
            traffic = threads.submit(time_decisions, world, shape, rate, seconds)
            while not traffic.done():
                time.sleep(0.25)
                ages += re.findall(r"\nadbandit_plan_age_seconds (.*)", get(port, "/metrics")[1])
            traffic.result()
        median, longest = np.percentile(list(map(float, ages)), [50, 100])
        print(f"The oldest plan: {median:.1f} s at the median, and {longest:.1f} s at most")

    def gateway(self):
        """For one aged campaign, with the worker and the gateway on the same client."""
        for client in self._clients:
            with self._world(client, SHAPES["aged"]) as world:
                gateway.report(world, SHAPES["aged"], self._rounds)

    def idle(self):
        """With 200 campaigns, once their last traffic is fitted and folded."""
        shape = Shape(campaigns=200)
        for client in self._clients:
            with self._world(client, shape) as world:
                worker = psutil.Process(world.start_worker().process.pid)
                time_decisions(world, shape, 1000, 2)
                time.sleep(50)
                busy = sum(each.cpu_percent(10) for each in (worker, *worker.children()))
                print(f"{client}: idle at {busy:.1f}% of a core, with its learner")

    def paused(self, rate=1500, seconds=10):
        """One campaign's latency, beside another with ten active ads and many paused ones."""
        for paused in (0, MAX_ARMS - 10):
            # So many ads leave room for only two segments.
            other = Shape(
                ads=paused + 10, paused=paused, eligible=True, aged=True, segments=2, prefix="other"
            )
            with self._world(CLIENTS[1], Shape()) as world:
                other.create(world)
                worker = psutil.Process(world.start_worker().process.pid)
                _, latencies = time_decisions(world, Shape(), rate, seconds, beside=other)
                p50, p99 = np.percentile(latencies, [50, 99])
                print(
                    f"beside {paused:,} paused ads: p50 {p50:.1f} ms, p99 {p99:.1f} ms, "
                    f"worker {worker.memory_info().rss >> 20} MB"
                )

    def burst(self, count=3000, rate=200, seconds=15):
        """One campaign's latency, behind a burst with 2,000 ads, 20 slots and 32 attributes."""
        large = AtTheLimits(plain=True)
        events = list(map(json.dumps, large.impressions(range(count), "large")))
        for client in self._clients:
            with self._world(client, Shape()) as world, ThreadPoolExecutor() as threads:
                large.create(world, "large")
                world.start_worker()
                world.decide("first", campaign="large")

                def send_burst(world=world):
                    time.sleep(3)
                    began = time.monotonic()
                    send_compressed(world, world.topics.impressions, events)
                    eventually(lambda: world.total("shown", "large") > 20 * count)
                    return time.monotonic() - began

                sending = threads.submit(send_burst)
                _, latencies = time_decisions(world, Shape(), rate, seconds)
                p50, p99, longest = np.percentile(latencies, [50, 99, 100])
                print(
                    f"{client}: the burst took {sending.result():.1f} s. Another campaign: "
                    f"p50 {p50:.1f} ms, p99 {p99:.0f} ms, longest {longest:.0f} ms"
                )

    def rebuild(self, decisions=300_000, rate=500, seconds=40):
        """One campaign's latency, while another that gets as much traffic is rebuilt."""
        large = Shape(prefix="large")
        with self._world(CLIENTS[1], Shape()) as world, ThreadPoolExecutor() as threads:
            large.create(world)
            pour(world, large, decisions)
            world.start_worker()
            world.settle()

            def time_rebuild():
                time.sleep(2)
                began, fenced = time.monotonic(), []
                command = world.start_command("rebuild", "large-0").process
                while command.poll() is None:
                    time.sleep(0.02)
                    if read_repairs(world.store, ["large-0"])[0].fence is not None:
                        fenced.append(time.monotonic())
                assert command.returncode == 0
                return time.monotonic() - began, fenced[-1] - fenced[0] if fenced else 0

            rebuilding = threads.submit(time_rebuild)
            _, latencies = time_decisions(world, Shape(), rate, seconds, beside=large)
            took, fenced = rebuilding.result(0)
            world.run("audit", "large-0")
            p50, p99, longest = np.percentile(latencies, [50, 99, 100])
            print(
                f"{decisions:,} decisions rebuilt in {took:.1f} s, fenced for {fenced:.1f} s. "
                f"Another campaign: p50 {p50:.1f} ms, p99 {p99:.0f} ms, longest {longest:.0f} ms"
            )

    def batches(self):
        """With one impression for each of 200 campaigns, and with 4,000 for one."""
        for label, shape in batches.SHAPES.items():
            results = []
            for some, each in ((shape, 1), (shape._replace(campaigns=1), 4000)):
                with self._world(CLIENTS[0], some) as world:
                    answerer = batches.answerer_for(world)
                    results.append(batches.microseconds(world, some, answerer, each))
            print("{}: {:.1f} µs with 200 campaigns, and {:.1f} with one".format(label, *results))

    def costs(self):
        with self._world(CLIENTS[0], Shape()) as world:
            costs.report(world.store)

    python = staticmethod(in_process.report)

    def _bytes_per_decision(self, shape, count=300_000):
        with self._world(CLIENTS[1], shape) as world:
            before = world.redis.info("memory")["used_memory"]
            pour(world, shape, count)
            world.start_worker()
            with closing(Audience(world)):
                world.settle()
            world.settle()
            return (world.redis.info("memory")["used_memory"] - before) / count

    def memory(self, count=300_000):
        for label, shape in (("1 campaign", Shape()), ("200 campaigns", Shape(campaigns=200))):
            each = self._bytes_per_decision(shape, count)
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
    parts = ["throughput", "shapes", "latency", "idle", "paused", "rebuild", "costs", "memory"]
    parts += ["features", "context", "gateway", "python", "burst", "batches", "learning"]
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--versus", metavar="COMMIT")
    parser.add_argument("--client", choices=CLIENTS, help="where both would run, only this one")
    options = parser.parse_args()
    clients = [options.client] if options.client else CLIENTS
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
                cases = product(clients, SHAPES)
                servers = kafka.address, store.url
                compare_with(options.versus, folder, servers, cases, options.rounds)
                return
            bench = Bench(folder, kafka, store, options.rounds, clients)
            for part in options.parts:
                print(f"\n## {part}")
                getattr(bench, part)()


if __name__ == "__main__":
    main()
