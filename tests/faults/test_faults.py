import signal
import time
from contextlib import closing

import pytest
import redis

from tests.faults import faults
from tests.faults.rig import Rig, breakable_rig
from tests.support.servers import kafka_cluster, redis_cluster
from tests.support.waiting import eventually
from tests.support.world import said

GROUPS = {
    "workers die": [
        faults.kill_worker,
        faults.kill_workers_before_redis_writes,
        faults.kill_workers_between_redis_and_kafka,
    ],
    "the group changes": [
        faults.pause_worker_until_evicted,
        faults.workers_join_and_leave,
        faults.add_partitions,
    ],
    "kafka": [faults.transactions_and_codecs, faults.restart_kafka, faults.kafka_away],
    "redis keeps its data": [
        faults.forget_scripts,
        faults.lose_replies,
        faults.fill_redis,
        faults.make_redis_read_only,
        faults.restart_redis,
        faults.rebuild_under_traffic,
    ],
    "redis loses writes": [faults.roll_redis_back, faults.roll_redis_back],
}


def test_every_fault_has_a_short_run():
    assert {fault for group in GROUPS.values() for fault in group} == set(faults.FAULTS)


@pytest.mark.parametrize("group", GROUPS)
def test_counts_stay_exact(group, client, own_kafka, tmp_path):
    with breakable_rig(tmp_path, [own_kafka], client=client) as rig:
        rig.start()
        for fault in GROUPS[group]:
            fault(rig)
            rig.wait_for_progress()
        assert rig.audit_differences() == [], "beside live workers"
        assert rig.errors() == []
        assert rig.world.read(rig.world.topics.dead_letters) == []


def test_three_brokers_lose_a_leader_under_workers_on_both_clients(tmp_path):
    with kafka_cluster(tmp_path) as brokers, breakable_rig(tmp_path, brokers) as rig:
        rig.start()
        rig.worker_env = {"ADBANDIT_KAFKA_CLIENT": "confluent-kafka"}
        rig.take_worker().stop()
        rig.add_worker()
        said(rig.workers[-1], "Reading")
        rig.wait_for_progress()
        topic = rig.world.topics.decisions
        partition = rig.world.kafka.describe([topic])[topic]["partitions"][0]
        assert len(partition["replica_nodes"]) == 3
        brokers[partition["leader_id"]].stop(0)
        time.sleep(1)
        assert rig.errors() == []


def test_redis_cluster_fails_over(client, own_kafka, tmp_path):
    with (
        redis_cluster(tmp_path) as nodes,
        closing(Rig(tmp_path, [own_kafka], nodes[0].url, client)) as rig,
    ):
        rig.start()
        clients = [redis.Redis("127.0.0.1", node.port) for node in nodes]
        holders = [n for n in range(3) if clients[n].keys("*:shown")]
        assert len(holders) > 1, "the campaigns are spread over the shards"
        victim, replica = holders[-1], nodes[holders[-1] + 3].child.process

        # The replica is cut off first, so that the failover loses acknowledged writes.
        replica.send_signal(signal.SIGSTOP)
        clients[victim].client_kill_filter(_type="replica")
        time.sleep(1)
        nodes[victim].stop(0)
        replica.send_signal(signal.SIGCONT)
        rig.redis_lost_writes = True
        eventually(lambda: clients[victim + 3].info()["role"], equals="master")
        assert rig.errors() == []
        assert rig.audit_differences() == []
        assert any("against the topics" in worker.log.read_text() for worker in rig.workers)
