import signal
import time
from contextlib import closing

import pytest
import redis

from adbandit.services.local import running
from tests.faults import faults
from tests.faults.rig import BOTH_CLIENTS, LANES, Rig, breakable_rig
from tests.support.servers import kafka_cluster, local_kafka, redis_cluster
from tests.support.waiting import eventually
from worker.kafka.admin import Admin

pytestmark = pytest.mark.long

# These may strike only one worker, so each client has a run of its own.
ON_SOME_WORKERS = {
    "workers die": [
        faults.kill_worker,
        faults.kill_workers_before_redis_writes,
        faults.kill_workers_between_redis_and_kafka,
        faults.lose_replies,
    ],
    "the group changes": [
        faults.pause_worker_until_evicted,
        faults.workers_join_and_leave,
        faults.add_partitions,
    ],
}
# These strike every worker, so the clients share a run.
ON_KAFKA = {
    "restarts": [
        faults.kill_gateway,
        faults.stop_gateway,
        faults.transactions_and_codecs,
        faults.restart_kafka,
    ],
    "stays away": [faults.kafka_away],
}
ON_REDIS = {
    "keeps its data": [
        faults.forget_scripts,
        faults.silence_redis,
        faults.fill_redis,
        faults.make_redis_read_only,
        faults.restart_redis,
        faults.rebuild_under_traffic,
    ],
    "loses writes": [faults.roll_redis_back, faults.roll_redis_back],
}


def test_every_fault_has_a_short_run():
    groups = [*ON_SOME_WORKERS.values(), *ON_KAFKA.values(), *ON_REDIS.values()]
    assert {fault for group in groups for fault in group} == set(faults.FAULTS)


def assert_counts_stay_exact(rig, group, gateways=False):
    rig.start()
    if gateways:
        rig.add_gateways()
    for fault in group:
        fault(rig)
        rig.wait_for_every_worker()
    assert rig.audit_differences() == [], "beside live workers"
    assert rig.errors() == []


@LANES[0]
@pytest.mark.parametrize("group", ON_KAFKA)
def test_counts_stay_exact_when_kafka_fails(group, tmp_path):
    kafka = local_kafka(tmp_path / "kafka")
    with (
        running([kafka], keep_data=False),
        breakable_rig(tmp_path, kafka.address, clients=BOTH_CLIENTS) as rig,
    ):
        rig.broker = kafka
        assert_counts_stay_exact(rig, ON_KAFKA[group], gateways=True)
        if group == "stays away":
            assert rig.callers.outcomes["unavailable"], "with Kafka away, the gateways refuse"


@LANES[0]
@pytest.mark.parametrize("group", ON_REDIS)
def test_counts_stay_exact_when_redis_fails(group, kafka_address, tmp_path):
    with breakable_rig(tmp_path, kafka_address, clients=BOTH_CLIENTS) as rig:
        assert_counts_stay_exact(rig, ON_REDIS[group])


@LANES[1]
@pytest.mark.parametrize("group", ON_SOME_WORKERS)
def test_counts_stay_exact_when_workers_fail(group, client, kafka_address, tmp_path):
    with breakable_rig(tmp_path, kafka_address, clients=[client]) as rig:
        assert_counts_stay_exact(rig, ON_SOME_WORKERS[group], gateways=group == "workers die")
        assert not rig.callers or rig.callers.outcomes["deadline"], "some ads were taken back"


@LANES[0]
def test_one_of_three_brokers_freezes_and_one_dies_under_workers_on_both_clients(tmp_path):
    with (
        kafka_cluster(tmp_path) as brokers,
        breakable_rig(tmp_path, ",".join(b.address for b in brokers), clients=BOTH_CLIENTS) as rig,
    ):
        rig.start()
        rig.add_gateways()
        world = rig.world

        def first_partition(topic):
            return world.kafka.describe([topic])[topic]["partitions"][0]

        # Every command reads the campaigns topic, so none can avoid this broker.
        frozen = brokers[first_partition(world.topics.campaigns)["leader_id"]].child.process
        frozen.send_signal(signal.SIGSTOP)
        commands = [
            world.start_command(*arguments)
            for arguments in (
                ["check"],
                ["stats"],
                ["audit", "spring"],
                ["campaign", "create", "winter", "--arm", "A"],
            )
        ]
        for _ in range(8):
            with closing(Admin(world.settings)) as admin:
                began = time.monotonic()
                assert len(admin.topics(world.topics)) == 5
                assert time.monotonic() - began < 3, "any broker can answer this"
        for _ in BOTH_CLIENTS:
            rig.take_worker().stop(0)
            rig.add_worker()
        for command in commands:
            assert command.process.wait(60) == 0, command.log.read_text()
        rig.wait_for_every_worker()
        frozen.send_signal(signal.SIGCONT)

        eventually(lambda: len(first_partition(world.topics.decisions)["isr_nodes"]), equals=3)
        brokers[first_partition(world.topics.decisions)["leader_id"]].stop(0)
        time.sleep(1)
        assert rig.errors() == []


@LANES[1]
def test_redis_cluster_fails_over(kafka_address, tmp_path):
    with (
        redis_cluster(tmp_path) as nodes,
        closing(Rig(tmp_path, kafka_address, nodes[0].url, BOTH_CLIENTS)) as rig,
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
        rig.wait_for_every_worker()
        assert rig.errors() == []
        assert rig.audit_differences() == []
        assert any("against the topics" in worker.log.read_text() for worker in rig.workers)
