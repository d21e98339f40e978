"""`make bench ARGS=gateway`: what HTTP adds to the topics, and how much one gateway carries.

Run as a module, this is the yardstick: the gateway's own server, with a handler that does nothing.
"""

import sys

import numpy as np
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from adbandit.gateway import web
from benchmarks.callers import saturate, time_requests
from benchmarks.load import time_decisions
from tests.support.gateway import Served
from tests.support.http import get
from tests.support.ports import free_port
from tests.support.servers import ROOT
from tests.support.waiting import eventually
from worker.pipeline.garbage import collect_by_the_clock

RATE, SECONDS, CONNECTIONS = 1000, 10, 256
# Of p50 and p99, in milliseconds over the direct path.
ADDED_TARGETS = (2, 10)
SHARE_TARGET = 1 / 3


def report(world, shape, rounds):
    client = world.settings.kafka_client
    world.start_worker()
    port, empty_port = Served(world, env={}).port, free_port()
    world.start(sys.executable, "-m", __name__, empty_port, env={"PYTHONPATH": str(ROOT)})
    eventually(lambda: get(empty_port, "/")[0])
    # A new broker spends over a core on compiling its code for small requests.
    time_decisions(world, shape, RATE, 2 * SECONDS)
    time_requests(port, shape, RATE, 2 * SECONDS)

    direct, over_http, missed = [], [], 0
    for _ in range(rounds):
        direct.append(np.percentile(time_decisions(world, shape, RATE, SECONDS)[1], [50, 99]))
        latencies, outcomes = time_requests(port, shape, RATE, SECONDS)
        over_http.append(np.percentile(latencies, [50, 99]))
        missed += outcomes.total() - outcomes["ad"]
    columns = np.transpose(over_http), np.transpose(direct)
    for label, ours, theirs, target in zip(("p50", "p99"), *columns, ADDED_TARGETS, strict=True):
        each = ", ".join(f"{a:.1f}/{b:.1f}" for a, b in zip(ours, theirs, strict=True))
        print(
            f"{client}, {label} at {RATE:,}/s: {np.median(ours):.1f} ms, direct "
            f"{np.median(theirs):.1f} ms, adds {np.median(ours - theirs):.1f} ms "
            f"(target {target}; rounds: {each})"
        )
    print(f"{client}: {missed} of {rounds * RATE * SECONDS:,} requests got no ad")

    ours, empty = np.transpose(
        [[saturate(p, shape, CONNECTIONS, 5) for p in (port, empty_port)] for _ in range(rounds)]
    )
    print(
        f"{client}: {np.median(ours):,.0f} ads/s, an empty handler {np.median(empty):,.0f}/s, "
        f"share {np.median(ours / empty):.0%} (target {SHARE_TARGET:.0%})"
    )


async def _empty(_request):
    return Response(b'{"impression_id":"i-1","campaign":"c-0","arm":"A"}')


if __name__ == "__main__":
    collect_by_the_clock()
    app = Starlette(routes=[Route(p, _empty, methods=["POST"]) for p in ("/decide", "/feedback")])
    web.server_for(app, 1).run([web.listen("127.0.0.1", int(sys.argv[1]))])
