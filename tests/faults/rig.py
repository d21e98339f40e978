"""Three workers under traffic, on servers that may be broken at will."""

import itertools
import random
import time
from contextlib import closing, contextmanager, suppress

import pytest

from adbandit.services.local import LocalRedis, running
from schemas.errors import UnavailableError
from tests.faults.callers import Callers
from tests.faults.proxy import Proxy
from tests.faults.tally import Flight, find_errors
from tests.faults.traffic import ARMS, CONTEXT, Traffic
from tests.support.ports import free_port
from tests.support.waiting import eventually
from tests.support.world import World
from worker.replay.audit import audit
from worker.store.draft import read_repairs

SHORT_SESSIONS = {
    "kafka_options": {"session_timeout_ms": 4000},
    "confluent_options": {"session.timeout.ms": 4000},
}
# Traffic comes by the clock. With more rigs at once than this, each falls behind, and so has ever
# more to do.
LANES = [pytest.mark.xdist_group(f"faults-{number}") for number in range(3)]
BOTH_CLIENTS = ("kafka-python", "confluent-kafka")
# The first has windows so short that its decisions linger, are forgotten and are made again.
TERMS = {
    "spring": {"goal": "revenue", "window": "3s", "conversion_window": "16s", "max_age": "10s"},
    "summer": {"policy": "thompson", "conversion_window": "1h"},
    "autumn": {"policy": "ucb"},
}


class Rig:
    def __init__(self, folder, kafka_address, redis_url, clients=("kafka-python",), seed=0):
        """New workers take turns among `clients`."""
        servers = {"kafka_bootstrap_servers": kafka_address, "redis_url": redis_url}
        self.world = World(folder, forks=True, **servers, **SHORT_SESSIONS)
        self._all_clients, self._clients = clients, itertools.cycle(clients)
        self.broker = self.redis = self.proxy = None
        self.rng = random.Random(seed)
        self.campaigns = list(TERMS)
        self.workers = []
        self.worker_env = {}
        self.redis_lost_writes = False
        self.traffic = self.flight = self.callers = None

    def start(self, rate=120, **terms):
        for name in self.campaigns:
            self.world.create(name, ARMS, holdout=0.1, context=CONTEXT, **TERMS[name] | terms)
        for _ in range(3):
            self.add_worker()
        eventually(lambda: len(self.world.kafka.members()), equals=3)
        self._book_flight()
        self.traffic = Traffic(self.world, self.campaigns, rate, self.rng.getrandbits(32))
        eventually(lambda: all(self.world.total("clicks", name) for name in self.campaigns))
        self.wait_for_progress()

    def add_gateways(self):
        """One for each client, with callers and a campaign of their own."""
        self.callers = Callers(self.world, self._all_clients, self.rng.getrandbits(32))
        eventually(lambda: self.callers.shown)

    def _book_flight(self):
        """It begins under the first traffic, and ends during the first faults."""
        now = int(time.time() * 1000)
        self.flight = Flight("summer", "C", now + 1000, now + 8000)
        terms = {"starts": self.flight.starts, "ends": self.flight.ends, "min_share": 0.2}
        self.world.campaigns().change("summer", lambda _: {"flights": {"C": terms}})

    def add_worker(self):
        env = self.worker_env | {"ADBANDIT_KAFKA_CLIENT": next(self._clients)}
        self.workers.append(self.world.start_worker(env=env))

    def take_worker(self):
        return self.workers.pop(self.rng.randrange(len(self.workers)))

    def wait_for_progress(self, seconds=120):
        """Until the group has committed all that had been sent, and no campaign is fenced."""
        admin, ends = self.world.kafka, {}

        def caught_up():
            for worker in self.workers:
                worker.require_running("A worker")
            with suppress(UnavailableError):
                layout = self.world.layout()
                inputs = layout.impressions, layout.feedback
                ends.update(ends or admin.ends(*inputs))
                done = admin.committed(*inputs)
                return all(a >= b for t in ends for a, b in zip(done[t], ends[t], strict=False))
            admin.close()
            return False

        time.sleep(0.5)
        eventually(caught_up, seconds)
        eventually(self._is_repaired, seconds)

    def _is_repaired(self):
        with suppress(UnavailableError):
            return all(r.fence is None for r in read_repairs(self.world.store, self.campaigns))
        return False

    def wait_for_every_worker(self):
        """Until each is in the group and keeps up, so that none covers for one that is stuck."""

        def absent():
            with suppress(UnavailableError):
                members = " ".join(self.world.kafka.members())
                return [w.log.name for w in self.workers if f"-{w.process.pid}-" not in members]
            self.world.kafka.close()
            return None

        eventually(absent, equals=[])
        self.wait_for_progress()

    def errors(self):
        self.wait_for_progress()
        traffic, self.traffic = self.traffic, None
        traffic.stop()
        over_http = self.callers.errors() if self.callers else []
        self.world.settle(300)
        eventually(self._is_repaired)
        assert all(self.world.total("clicks", name) for name in self.campaigns)
        return over_http + find_errors(
            self.world, self.campaigns, self.flight, self.redis_lost_writes
        )

    def audit_differences(self, names=None):
        world = self.world
        reports = [
            audit(world.store, world.kafka, world.campaigns().newest(name))
            for name in names or self.campaigns
        ]
        return [difference for report in reports for difference in report.differences]

    def close(self):
        for source in filter(None, (self.traffic, self.callers)):
            source.stop()
        self.world.close()


@contextmanager
def breakable_rig(folder, kafka_address, **options):
    """With a Redis of its own, behind a proxy."""
    durable = ["--appendfsync", "always", "--auto-aof-rewrite-percentage", "0"]
    redis = LocalRedis(folder / "redis", free_port(), durable)
    with (
        running([redis], keep_data=False),
        closing(Proxy(free_port(), redis.port)) as proxy,
        closing(Rig(folder, kafka_address, proxy.url, **options)) as rig,
    ):
        rig.redis, rig.proxy = redis, proxy
        yield rig
