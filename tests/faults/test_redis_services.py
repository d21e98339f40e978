"""Exact counts on the kinds of Redis that people run, through what goes wrong with each."""

import time
from contextlib import closing

import pytest

from tests.faults import faults
from tests.faults.rig import BOTH_CLIENTS, LANES, Rig
from tests.support.redis_servers import (
    Relay,
    as_if_sharded,
    direct,
    plain_redis,
    replicated,
    send,
    sentinel_url,
    small_cluster,
)
from tests.support.waiting import eventually

pytestmark = [pytest.mark.long, LANES[2]]

RATE = 60


def logs(rig):
    return "".join(worker.log.read_text() for worker in rig.workers)


def assert_exact(rig):
    rig.wait_for_every_worker()
    assert rig.errors() == []
    assert rig.audit_differences() == []


def test_sentinel_deposes_a_primary_that_goes_on_accepting_writes(kafka_address, tmp_path):
    with (
        replicated(tmp_path) as (primary, replica, sentinels),
        closing(Rig(tmp_path, kafka_address, sentinel_url(sentinels), BOTH_CLIENTS)) as rig,
    ):
        rig.start(RATE)

        def shown(server):
            key = f"{rig.world.settings.namespace}:{{spring}}:shown"
            return sum(map(int, direct(server).hvals(key)))

        # To its replica and the sentinels the primary is now dead, but not to the workers.
        send(primary, "ACL SETUSER default -psync -sync -ping -slaveof -replicaof")
        direct(primary).client_kill_filter(_type="replica")
        copied = shown(replica)
        rig.redis_lost_writes = True
        eventually(lambda: "against the topics" in logs(rig))
        assert_exact(rig)

        assert copied < shown(primary) < shown(replica) == rig.world.total("shown")
        assert [direct(server).info()["role"] for server in (primary, replica)] == ["master"] * 2


def test_a_cluster_is_resharded_under_traffic(kafka_address, tmp_path):
    with (
        small_cluster(tmp_path) as cluster,
        closing(Rig(tmp_path, kafka_address, cluster.url, BOTH_CLIENTS)) as rig,
    ):
        rig.start(RATE)
        namespace = rig.world.settings.namespace
        for key in (*rig.campaigns, f"{namespace}:v3:workers"):
            with cluster.moving(key, cluster.nodes[2]) as move_keys:
                move_keys(3)
                time.sleep(0.3)
        rig.world.run("stats")
        assert_exact(rig)
        assert "Redis at" not in logs(rig)


def test_a_sharded_service_without_info_loses_writes(kafka_address, tmp_path):
    no_info = ["--user", "default", "on", "nopass", "~*", "&*", "+@all", "-info"]
    with (
        plain_redis(tmp_path / "redis", "--appendfsync", "always", *no_info) as server,
        closing(Relay(server.port, as_if_sharded)) as service,
        closing(Rig(tmp_path, kafka_address, service.url, BOTH_CLIENTS)) as rig,
    ):
        rig.redis = server
        rig.start(RATE)
        faults.roll_redis_back(rig)
        assert_exact(rig)
        assert "against the topics" in logs(rig)
