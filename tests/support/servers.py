"""Real servers: from testcontainers where a Docker engine answers, else local processes."""

import shutil
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import docker
import pytest
import redis
import yaml
from testcontainers.core.container import DockerContainer
from testcontainers.core.wait_strategies import LogMessageWaitStrategy

from adbandit.services.jars import fetch_jars
from adbandit.services.java import find_java
from adbandit.services.local import LocalKafka, LocalRedis, LocalServer, running
from adbandit.services.process import search_path
from tests.support.ports import free_port
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
# Short sessions keep the tests of dead workers short.
FAST_KAFKA = {"group.min.session.timeout.ms": 1000, "broker.session.timeout.ms": 5000}
_DEMO_PROGRAMS = ("java", "mvn", "redis-cli", "redis-server")

may_use_extras = True
"""Whether the running test is marked `extra`."""


def program(name):
    """Only a test marked `extra` may ask for a program that the demo does not need."""
    assert may_use_extras or name in _DEMO_PROGRAMS, f"a test of {name} must be marked `extra`"
    return shutil.which(name, path=search_path()) or pytest.fail(
        f"{name} is missing: run `make test-tools`"
    )


def shared_file(name):
    path = ROOT.parent / "shared" / "data" / name
    return path if path.exists() else pytest.skip(f"the public data set {name} is not at {path}")


@cache
def has_docker():
    try:
        return docker.from_env().ping()
    except docker.errors.DockerException:
        return False


def local_kafka(folder, port=None):
    return LocalKafka(folder, port or free_port(), FAST_KAFKA, controller_port=free_port())


@contextmanager
def kafka_server(folder):
    port = free_port()
    if not has_docker():
        with running([kafka := local_kafka(folder, port)], keep_data=False):
            yield kafka.address
        return
    container = DockerContainer(COMPOSE["kafka"]["image"])
    for name, value in COMPOSE["kafka"]["environment"].items():
        value = str(value).replace("127.0.0.1:9092", f"127.0.0.1:{port}")
        container.with_env(name, value.replace("kafka:", "localhost:"))
    container.with_env("KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS", "1000")
    container.ports = {"9092/tcp": ("127.0.0.1", port)}
    with container.waiting_for(LogMessageWaitStrategy("Kafka Server started")):
        yield f"127.0.0.1:{port}"


@contextmanager
def redis_server(folder):
    port = free_port()
    if not has_docker():
        with running([server := LocalRedis(folder, port)], keep_data=False):
            yield server.url
        return
    container = DockerContainer(COMPOSE["redis"]["image"]).with_command(COMPOSE["redis"]["command"])
    container.ports = {"6379/tcp": ("127.0.0.1", port)}
    with container.waiting_for(LogMessageWaitStrategy("Ready to accept connections")):
        yield f"redis://127.0.0.1:{port}"


@contextmanager
def redis_cluster(folder):
    """Three primaries with a replica each."""
    nodes = []
    for number in range(6):
        options = ["--cluster-enabled", "yes", "--cluster-port", str(free_port())]
        options += ["--cluster-node-timeout", "2000", "--repl-diskless-sync-delay", "0"]
        nodes.append(LocalRedis(folder / f"node-{number}", free_port(), options))
    with running(nodes, keep_data=False):
        clients = [redis.Redis(port=node.port, host="127.0.0.1", protocol=2) for node in nodes]
        for number, client in enumerate(clients[:3]):
            last = 16383 if number == 2 else 5461 * (number + 1) - 1
            client.execute_command("CLUSTER ADDSLOTSRANGE", 5461 * number, last)
        for node in nodes[1:]:
            clients[0].execute_command("CLUSTER MEET", "127.0.0.1", node.port, node.options[3])

        def all_agree():
            infos = [client.cluster("INFO") for client in clients]
            return all(
                i["cluster_state"] == "ok" and int(i["cluster_known_nodes"]) == 6 for i in infos
            )

        eventually(all_agree)
        for primary, replica in zip(clients[:3], clients[3:], strict=True):
            primary_id = primary.execute_command("CLUSTER MYID")
            eventually(lambda r=replica, p=primary_id: p in r.execute_command("CLUSTER", "NODES"))
            replica.execute_command("CLUSTER REPLICATE", primary_id)
        eventually(lambda: all(c.info().get("master_link_status") == "up" for c in clients[3:]))
        yield nodes


@contextmanager
def kafka_cluster(folder):
    controllers = [f"127.0.0.1:{free_port()}" for _ in range(3)]
    brokers = []
    for number, controller in enumerate(controllers):
        port = free_port()
        overrides = FAST_KAFKA | {
            "node.id": number,
            "controller.quorum.voters": ",".join(f"{n}@{c}" for n, c in enumerate(controllers)),
            "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://{controller}",
            "offsets.topic.replication.factor": 3,
            "transaction.state.log.replication.factor": 3,
            # Else a broker waits 30 s on a frozen controller, and new producers wait with it.
            "controller.socket.timeout.ms": 4000,
        }
        brokers.append(broker := LocalKafka(folder / f"broker-{number}", port, overrides))
        del broker.properties["controller.quorum.bootstrap.servers"]
        broker.format_options = []
    with running(brokers, keep_data=False):
        yield brokers


class _OldServer(LocalServer):
    """ZooKeeper or a broker, from the jars of a Kafka before 4.0."""

    def __init__(self, folder, port, version, main_class, properties, ready_words):
        super().__init__(folder, port)
        self.name, self._version = main_class, version
        self._properties, self._ready_words = properties, ready_words

    def _command(self):
        config = self.folder / "server.properties"
        config.write_text("".join(f"{key}={value}\n" for key, value in self._properties.items()))
        artifacts = [
            ("org.apache.kafka", "kafka_2.13", self._version),
            ("org.slf4j", "slf4j-simple", "1.7.36"),
        ]
        jars = fetch_jars(self._version, artifacts)
        options = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        return [find_java(), "-cp", str(jars / "*"), *options, self.name, str(config)]

    def _is_ready(self):
        return self._ready_words in self.child.log.read_text()


@contextmanager
def old_kafka(folder, version):
    """With ZooKeeper, as people run these versions: KRaft was only a preview until 3.3."""
    keeper_port, port = free_port(), free_port()
    keeper = {
        "dataDir": folder / "zookeeper",
        "clientPortAddress": "127.0.0.1",
        "clientPort": keeper_port,
        "admin.enableServer": "false",
    }
    broker = {
        "zookeeper.connect": f"127.0.0.1:{keeper_port}",
        "zookeeper.connection.timeout.ms": 120_000,
        "listeners": f"PLAINTEXT://127.0.0.1:{port}",
        "log.dirs": folder / "broker" / "data",
        "auto.create.topics.enable": "false",
        "group.initial.rebalance.delay.ms": 0,
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
    }
    keeper_class = "org.apache.zookeeper.server.ZooKeeperServerMain"
    servers = [
        _OldServer(folder / "zookeeper", keeper_port, version, keeper_class, keeper, "binding to"),
        _OldServer(folder / "broker", port, version, "kafka.Kafka", broker, "] started"),
    ]
    with running(servers, keep_data=False):
        yield f"127.0.0.1:{port}"
