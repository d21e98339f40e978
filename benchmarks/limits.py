"""`python -m benchmarks.limits`: peak memory for campaigns at the stated limits.

Name some cases to run only those. With `--released`, the worker is that of version 0.2.0.
"""

import argparse
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from tests.support import memory_cases as cases
from tests.support.memory import CAP_MB, Capped
from tests.support.releases import environment_of
from tests.support.servers import kafka_server, redis_server
from tests.support.world import World

_COMMAND_CAP_MB = 6000
CASES = {
    "ten-slots": partial(cases.slots_and_attributes, impressions=21_000, shape=cases.TEN_SLOTS),
    "twenty-slots": partial(cases.slots_and_attributes, impressions=8000, shape=cases.TWENTY_SLOTS),
    "backlog": partial(cases.compressed_backlog, records=8000),
    "limits": partial(cases.every_limit, impressions=10_000),
    "several": partial(cases.every_limit, impressions=1500, campaigns=5),
    "more-ads": partial(cases.more_ads_later, impressions=2000),
    "years": partial(cases.after_years, periods=200),
    "upgrade": partial(cases.left_by_the_release, impressions=6000, dies_at_mb=1074),
}
# Kafka does not have the history of this one.
_MADE_UP = ("years",)


def run(world, name, options, released):
    workers, began = [], time.monotonic()

    def start():
        env = released if options.released else None
        workers.append(Capped(world, "worker", env=env, cap_mb=options.cap))
        return workers[-1]

    case = partial(CASES[name], released=released) if name == "upgrade" else CASES[name]
    try:
        case(world, start)
    except AssertionError as failure:
        print(f"{name}: {failure}", flush=True)
        return
    seconds, in_redis = time.monotonic() - began, world.redis.info()["used_memory"] / 1e6
    longest = max((entry["duration"] for entry in world.redis.slowlog_get(1000)), default=0)
    print(
        f"{name}: worker {workers[0].peak_mb} MB, {seconds:.0f} s; "
        f"Redis {in_redis:.0f} MB, longest call {longest / 1000:.0f} ms",
        flush=True,
    )
    for command in options.commands:
        if command == "stats" or name not in _MADE_UP:
            began = time.monotonic()
            done = Capped(world, command, "spring", cap_mb=_COMMAND_CAP_MB)
            status, seconds = done.wait(), time.monotonic() - began
            print(f"  {command}: {done.peak_mb} MB, {seconds:.0f} s, status {status}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--client", default="confluent-kafka")
    parser.add_argument("--cap", type=int, default=CAP_MB, help="in MB")
    parser.add_argument("--released", action="store_true")
    parser.add_argument("--commands", nargs="*", default=["stats", "audit", "rebuild", "audit"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as path, kafka_server(Path(path) / "kafka") as address:
        released = environment_of(cases.RELEASE, path)
        for name in options.cases:
            with redis_server(Path(path) / name) as url:
                servers = {"kafka_bootstrap_servers": address, "redis_url": url}
                world = World(Path(path), kafka_client=options.client, **servers)
                try:
                    run(world, name, options, released)
                finally:
                    # It prints what each process has written.
                    with redirect_stdout(None):
                        world.close()


if __name__ == "__main__":
    main()
