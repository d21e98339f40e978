"""`export` beside `audit`: the time and the peak memory of each, on the same history.

A real worker decides the impressions. The history grows to each size in turn.
"""

import argparse
import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from adbandit.services.local import LocalKafka, LocalRedis, running
from benchmarks.load import Audience, Shape, pour
from tests.support.ports import free_port
from tests.support.world import ADBANDIT, World

SHAPES = {
    "plain": Shape(),
    # A day's conversion window leaves every row open.
    "conversions": Shape(conversions=True),
    "context": Shape(context=True),
    "eligible": Shape(eligible=True),
    "slots": Shape(slots=3),
    "many-ads": Shape(ads=2000),
}
CAMPAIGN = "c-0"
_STEP = 100_000


def grow(world, shape, impressions):
    worker = world.start_worker(env={"ADBANDIT_KAFKA_CLIENT": "confluent-kafka"})
    with contextlib.closing(Audience(world)):
        # In steps, so that no impression waits long enough to go stale.
        for done in range(0, impressions, _STEP):
            pour(world, shape, min(_STEP, impressions - done))
            world.settle(300)
    world.settle(300)
    worker.stop(30)


def measure(world, *arguments):
    """A command's JSON, its seconds, its CPU seconds and its peak memory in megabytes."""
    began, command = time.monotonic(), [*ADBANDIT, *map(str, arguments), "--json"]
    with subprocess.Popen(command, env=world.env, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, output
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 2**20
    return json.loads(output), time.monotonic() - began, usage.ru_utime + usage.ru_stime, peak


def compare(world, label):
    audited, *audit = measure(world, "audit", CAMPAIGN)
    print(f"\n{label}: {audited['shown']:,} rows")
    print("  audit    {:6.1f} s, {:6.1f} s of CPU, {:4.0f} MB".format(*audit))
    for suffix in ("csv", "parquet"):
        file = world.folder / f"export.{suffix}"
        exported, *cost = measure(world, "export", CAMPAIGN, file)
        for total in ("shown", "clicks", "conversions", "revenue"):
            assert exported[total] == audited[total], total
        print(
            "  {:8} {:6.1f} s, {:6.1f} s of CPU, {:4.0f} MB".format(suffix, *cost)
            + f"; {cost[1] / audit[1]:.2f} of audit's CPU; file {file.stat().st_size >> 20} MB"
        )
        file.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000, 1_000_000])
    parser.add_argument("--shapes", choices=SHAPES, nargs="+", default=["conversions"])
    parser.add_argument("--client", choices=["kafka-python", "confluent-kafka"])
    parser.add_argument("--window", default="30m", help="a short one lets Redis forget decisions")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory(prefix="adbandit-bench-") as scratch:
        folder = Path(scratch)
        kafka = LocalKafka(folder / "kafka", free_port())
        store = LocalRedis(folder / "redis", free_port())
        settings = {"kafka_bootstrap_servers": kafka.address, "redis_url": store.url}
        settings |= {"kafka_client": options.client} if options.client else {}
        with running([kafka, store], keep_data=False):
            for label in options.shapes:
                world, shape, sent = World(folder, partitions=6, **settings), SHAPES[label], 0
                try:
                    shape.create(world, window=options.window, max_age="1m")
                    for rows in sorted(options.rows):
                        grow(world, shape, rows // shape.slots - sent)
                        sent = rows // shape.slots
                        compare(world, label)
                finally:
                    with contextlib.redirect_stdout(io.StringIO()):
                        world.close()


if __name__ == "__main__":
    main()
