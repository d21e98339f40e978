"""Each fault breaks one thing, and mends it. The workers must recover by themselves."""

import json
import shutil
import signal
import time
import uuid

import redis
from kafka import KafkaProducer

from tests.support.waiting import eventually


def _direct(rig):
    return redis.Redis("127.0.0.1", rig.redis.port)


def _replace_all_workers(rig, before_restart=lambda: None):
    while rig.workers:
        rig.take_worker().stop(0)
    before_restart()
    for _ in range(3):
        rig.add_worker()


def kill_worker(rig):
    time.sleep(rig.rng.random() / 2)
    rig.take_worker().stop(0)
    rig.add_worker()


def kill_workers_before_redis_writes(rig):
    server = _direct(rig)
    server.client_pause(30_000, all=False)
    time.sleep(1)
    _replace_all_workers(rig, server.client_unpause)


def kill_workers_between_redis_and_kafka(rig):
    swallowed, rig.proxy.mode = rig.proxy.swallowed, "hold"
    eventually(lambda: rig.proxy.swallowed > swallowed)
    time.sleep(0.3)
    _replace_all_workers(rig, lambda: setattr(rig.proxy, "mode", "pass"))


def pause_worker_until_evicted(rig):
    admin = rig.world.kafka
    process = rig.rng.choice(rig.workers).process

    def is_member():
        return any(f"-{process.pid}-" in member for member in admin.members())

    eventually(is_member)
    process.send_signal(signal.SIGSTOP)
    eventually(is_member, equals=False)
    rig.wait_for_progress()
    process.send_signal(signal.SIGCONT)
    eventually(is_member)


def workers_join_and_leave(rig):
    rig.add_worker()
    eventually(lambda: "Reading" in rig.workers[-1].log.read_text())
    leaver = rig.take_worker()
    leaver.stop()
    assert leaver.process.returncode == 0


def kill_gateway(rig):
    rig.callers.restart(rig.rng.randrange(len(rig.callers.gateways)), 0)


def stop_gateway(rig):
    rig.callers.restart(rig.rng.randrange(len(rig.callers.gateways)), 30)


def add_partitions(rig):
    world = rig.world
    topic = rig.rng.choice([world.layout().impressions, world.layout().feedback])
    world.admin.create_partitions({topic.name: topic.partitions + 1})
    event = json.dumps({"impression_id": str(uuid.uuid4()), "campaign": "spring"}).encode()
    eventually(lambda: world.kafka.topics([topic.name])[topic.name] != topic)
    producer = world.kafka_client(KafkaProducer)
    producer.send(topic.name, event, partition=topic.partitions).get(30)
    producer.close()


def restart_kafka(rig, away_seconds=0):
    rig.broker.stop(rig.rng.choice([0, 30]))
    time.sleep(away_seconds)
    rig.broker.start()


def kafka_away(rig):
    # Longer than the wait for acknowledgements, so that workers must give up their clients.
    restart_kafka(rig, away_seconds=18)


def kafka_away_for_a_minute(rig):
    restart_kafka(rig, away_seconds=60)


def transactions_and_codecs(rig):
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        options = {"compression_type": codec, "transactional_id": str(uuid.uuid4())}
        producer = rig.world.kafka_client(KafkaProducer, **options)
        producer.init_transactions()
        for finish in (producer.commit_transaction, producer.abort_transaction):
            producer.begin_transaction()
            for _ in range(30):
                event = {"impression_id": str(uuid.uuid4()), "campaign": "spring"}
                producer.send(rig.world.topics.impressions, json.dumps(event).encode())
                event["impression_id"] = f"i-{rig.rng.randint(1, rig.traffic.sent)}"
                producer.send(rig.world.topics.feedback, json.dumps(event).encode())
            producer.flush()
            finish()
        producer.close()


def restart_redis(rig):
    rig.redis.stop(0)
    time.sleep(1)
    rig.redis.start()


def forget_scripts(rig):
    for _ in range(5):
        _direct(rig).script_flush()
        time.sleep(0.1)


def lose_replies(rig):
    swallowed, rig.proxy.mode = rig.proxy.swallowed, "cut"
    eventually(lambda: rig.proxy.swallowed > swallowed + 5)
    rig.proxy.mode = "pass"


def silence_redis(rig):
    rig.proxy.mode = "drop"
    eventually(rig.world.kafka.members, equals=[])
    rig.proxy.mode = "pass"


def fill_redis(rig):
    _direct(rig).config_set("maxmemory", 1)
    time.sleep(3)
    _direct(rig).config_set("maxmemory", 0)


def make_redis_read_only(rig):
    # A replica of itself never syncs, so it keeps its data.
    _direct(rig).replicaof("127.0.0.1", rig.redis.port)
    time.sleep(3)
    _direct(rig).replicaof("NO", "ONE")


def roll_redis_back(rig):
    live, backup = rig.redis.folder / "appendonlydir", rig.redis.folder / "backup"
    rig.redis.child.process.send_signal(signal.SIGSTOP)
    shutil.copytree(live, backup)
    rig.redis.child.process.send_signal(signal.SIGCONT)
    time.sleep(1 + 2 * rig.rng.random())
    rig.redis.stop(0)
    shutil.rmtree(live)
    backup.rename(live)
    rig.redis_lost_writes = True
    rig.redis.start()


def rebuild_under_traffic(rig):
    rig.world.run("rebuild", rig.rng.choice(rig.campaigns))


FAULTS = [
    kill_worker,
    kill_workers_before_redis_writes,
    kill_workers_between_redis_and_kafka,
    pause_worker_until_evicted,
    workers_join_and_leave,
    kill_gateway,
    stop_gateway,
    add_partitions,
    restart_kafka,
    kafka_away,
    transactions_and_codecs,
    restart_redis,
    forget_scripts,
    lose_replies,
    silence_redis,
    fill_redis,
    make_redis_read_only,
    roll_redis_back,
    rebuild_under_traffic,
]
