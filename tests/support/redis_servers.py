"""Redis as people run it: a Cluster that moves, Sentinel, and a managed service's proxy."""

import signal
import socket
import threading
from contextlib import closing, contextmanager, suppress

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from adbandit.services.local import LocalRedis, running
from schemas.settings import Settings
from tests.support.ports import free_port
from tests.support.waiting import eventually
from worker.store.connection import Connection

SERVICE = "ads"
# Release 0.1.0's docs gave these, with the last three for Cluster. They must stay enough.
FIRST_ACL = """~adbandit:* +evalsha +script|load +info +time +del +exists +rename +unlink
    +hdel +hget +hgetall +hincrby +hlen +hmget +hset +hsetnx +hvals
    +lindex +llen +lpop +rpush +sadd +smembers +srem +zadd +zcount +zmscore +zremrangebyrank
    +cluster|slots +command +ping"""


def connected(url, **settings):
    return closing(Connection(Settings(redis_url=url, **settings)))


def direct(server, **options):
    once = Retry(NoBackoff(), 0)
    return redis.Redis("127.0.0.1", server.port, protocol=2, retry=once, **options)


def send(server, *words, **options):
    with direct(server, **options) as client:
        return client.execute_command(*words)


@contextmanager
def frozen(*servers):
    """Their ports still accept connections, but nothing answers."""
    for server in servers:
        server.child.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for server in servers:
            server.child.process.send_signal(signal.SIGCONT)


class Cluster:
    """Three primaries, of which the first two have half the slots each and the third has none."""

    def __init__(self, folder, options=()):
        self.nodes = [
            LocalRedis(
                folder / f"node-{number}",
                free_port(),
                [
                    *("--cluster-enabled", "yes", "--cluster-port", str(free_port())),
                    *("--cluster-allow-replica-migration", "no"),
                    *options,
                ],
            )
            for number in range(3)
        ]
        self.url = self.nodes[0].url

    def form(self):
        for number, node in enumerate(self.nodes):
            send(node, "CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for node, first in zip(self.nodes, (0, 8192), strict=False):
            send(node, "CLUSTER", "ADDSLOTSRANGE", first, first + 8191)
        self._meet()

    def _meet(self):
        for node in self.nodes:
            for other in set(self.nodes) - {node}:
                send(node, "CLUSTER", "MEET", "127.0.0.1", other.port, other.options[3])

        def agrees(node):
            lines = send(node, "CLUSTER", "NODES").decode().splitlines()
            addresses = sorted(line.split()[1].partition("@")[0] for line in lines)
            is_up = b"cluster_state:ok" in send(node, "CLUSTER", "INFO")
            return is_up and addresses == sorted(f"127.0.0.1:{n.port}" for n in self.nodes)

        eventually(lambda: all(map(agrees, self.nodes)))

    def restart_at_new_addresses(self):
        for node in self.nodes:
            node.stop()
        for node in self.nodes:
            node.port = free_port()
            node.start()
        self._meet()

    def owner(self, key):
        slot = key_slot(key.encode())
        [port] = [s[2][1] for s in send(self.nodes[0], "CLUSTER", "SLOTS") if s[0] <= slot <= s[1]]
        return next(node for node in self.nodes if node.port == port)

    @contextmanager
    def moving(self, key, target):
        """Moves the key's slot as redis-cli does. The block can move so many of its keys early."""
        slot, source = key_slot(key.encode()), self.owner(key)
        source_id, target_id = (send(node, "CLUSTER", "MYID") for node in (source, target))

        def move_keys(count):
            if keys := send(source, "CLUSTER", "GETKEYSINSLOT", slot, count):
                send(source, "MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "KEYS", *keys)
            return keys

        send(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        send(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        try:
            yield move_keys
        finally:
            while move_keys(100):
                pass
            for node in dict.fromkeys([target, source, *self.nodes]):
                send(node, "CLUSTER", "SETSLOT", slot, "NODE", target_id)


@contextmanager
def small_cluster(folder, *options):
    cluster = Cluster(folder, options)
    with running(cluster.nodes, keep_data=False):
        cluster.form()
        yield cluster


class LocalSentinel(LocalRedis):
    def __init__(self, folder, primary_port, lines=(), program=""):
        super().__init__(folder, free_port(), program=program)
        self.config = self.folder / "sentinel.conf"
        own = ["bind 127.0.0.1", f"port {self.port}", f'dir "{self.folder}"']
        own += [f"sentinel monitor {SERVICE} 127.0.0.1 {primary_port} 2"]
        self.config.write_text("\n".join([*own, *lines]) + "\n")

    def _command(self):
        return [self._program, str(self.config), "--sentinel"]


def sentinel_url(sentinels):
    return f"redis+sentinel://{','.join(f'127.0.0.1:{s.port}' for s in sentinels)}/{SERVICE}"


@contextmanager
def replicated(folder):
    """A primary, its replica and three sentinels."""
    primary = LocalRedis(folder / "primary", free_port(), ["--repl-diskless-sync-delay", "0"])
    follow = ["--replicaof", "127.0.0.1", str(primary.port)]
    replica = LocalRedis(folder / "replica", free_port(), follow)
    timing = [f"sentinel down-after-milliseconds {SERVICE} 2000"]
    timing += [f"sentinel failover-timeout {SERVICE} 4000"]
    sentinels = [LocalSentinel(folder / f"sentinel-{n}", primary.port, timing) for n in range(3)]

    def knows_the_rest(sentinel):
        state = direct(sentinel).sentinel_master(SERVICE)
        return (state["num-slaves"], state["num-other-sentinels"]) == (1, 2)

    with running([primary, replica], keep_data=False):
        eventually(lambda: direct(replica).info()["master_link_status"], equals="up")
        with running(sentinels, keep_data=False):
            eventually(lambda: all(map(knows_the_rest, sentinels)))
            yield primary, replica, sentinels


@contextmanager
def plain_redis(folder, *options):
    with running([server := LocalRedis(folder, free_port(), options)], keep_data=False):
        yield server


class Relay:
    """A loopback address that leads to `target_port`, as a DNS name or a service's proxy does."""

    def __init__(self, target_port, rewrite=lambda words: words):
        """`rewrite` may put another command in the place of each one."""
        self.port, self.target_port = free_port(), target_port
        self.url = f"redis://127.0.0.1:{self.port}"
        self._rewrite = rewrite
        self._listener = socket.create_server(("127.0.0.1", self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        target = "127.0.0.1", self.target_port
        with client, suppress(OSError), socket.create_connection(target) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=_copy, args=(server, client), daemon=True).start()
            reader = hiredis.Reader()
            while data := client.recv(1 << 16):
                reader.feed(data)
                for words in iter(reader.gets, False):
                    server.sendall(hiredis.pack_command(tuple(self._rewrite(words))))
            server.shutdown(socket.SHUT_RDWR)


def refusal(message):
    """A command that a real Redis answers with this error."""
    return "EVAL", "return redis.error_reply(ARGV[1])", 0, message


def as_if_sharded(words):
    if words[0] == b"EVALSHA" and len(set(map(key_slot, words[3 : 3 + int(words[2])]))) > 1:
        return refusal("CROSSSLOT Keys in request don't hash to the same slot")
    return words


def with_info(*lines):
    return lambda words: ("ECHO", "\r\n".join(lines)) if words[0] == b"INFO" else words


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
