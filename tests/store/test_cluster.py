"""A real Redis Cluster whose slots and nodes move."""

import threading
from contextlib import closing

import pytest
import trustme

from adbandit.services.local import LocalRedis, running
from schemas.errors import UnavailableError, UserError
from tests.support.ports import free_port
from tests.support.redis_servers import (
    FIRST_ACL,
    Relay,
    connected,
    frozen,
    send,
    small_cluster,
)
from tests.support.servers import program
from tests.support.waiting import eventually
from worker.store.health import require_safe_redis


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with small_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


pytestmark = pytest.mark.xdist_group("cluster")


def url_for(cluster, user, rules):
    for node in cluster.nodes:
        send(node, "ACL", "SETUSER", user, "on", ">word", *rules.split())
    return cluster.url.replace("//", f"//{user}:word@")


def elsewhere(cluster, key):
    return next(node for node in reversed(cluster.nodes) if node is not cluster.owner(key))


def test_a_call_follows_its_slot_to_a_node_that_lacks_the_script(cluster):
    with connected(cluster.url) as redis:
        redis.call("register", ["moved"], "a")
        send(target := elsewhere(cluster, "moved"), "SCRIPT", "FLUSH")
        with cluster.moving("moved", target):
            pass
        redis.call("register", ["moved"], "b")
        for node in cluster.nodes:
            send(node, "CONFIG", "RESETSTAT")
        assert sorted(redis.command("SMEMBERS", "moved")) == [b"a", b"b"]
        assert not any("errorstat_MOVED" in send(node, "INFO") for node in cluster.nodes)


def test_a_key_that_has_moved_before_its_slot_is_asked_for(cluster):
    with connected(cluster.url) as redis:
        redis.command("SADD", "asked", "a")
        send(target := elsewhere(cluster, "asked"), "SCRIPT", "FLUSH")
        with cluster.moving("asked", target) as move_keys:
            move_keys(1)
            redis.call("register", ["asked"], "b")
            assert redis.command("SCARD", "asked") == 2


@pytest.mark.parametrize("moved", [1, 2], ids=["TRYAGAIN", "ASK without leave to run ASKING"])
def test_a_call_waits_for_a_slot_that_is_on_its_way(cluster, moved):
    keys = [f"adbandit:{{waits-{moved}}}:{n}" for n in range(2)]
    with connected(url_for(cluster, "first", FIRST_ACL)) as redis:
        redis.command_all([("SADD", key, "a") for key in keys])
        move = cluster.moving(keys[0], elsewhere(cluster, keys[0]))
        move.__enter__()(moved)
        (finish := threading.Timer(0.3, move.__exit__, [None] * 3)).start()
        redis.call("register", keys, "b")
        finish.join()
        assert sorted(redis.command("SMEMBERS", keys[0])) == [b"a", b"b"]


def test_a_slot_that_stays_half_moved_is_an_outage(cluster):
    keys = ["{stuck}1", "{stuck}2"]
    with connected(f"{cluster.url}?socket_timeout=1") as redis:
        redis.command_all([("SADD", key, "a") for key in keys])
        with cluster.moving(keys[0], elsewhere(cluster, keys[0])) as move_keys:
            move_keys(1)
            with pytest.raises(UnavailableError, match="moving a slot"):
                redis.call("register", keys, "b")


def test_a_cluster_is_recognised_without_info(cluster):
    with connected(url_for(cluster, "blind", f"{FIRST_ACL} -info")) as redis:
        require_safe_redis(redis)
        assert redis.is_sharded and len(redis.server_info()) >= 2
        assert redis.command_all([("HLEN", f"adbandit:{n}") for n in range(9)]) == [0] * 9


def test_a_user_who_may_not_see_the_slots_is_told(cluster):
    with (
        connected(url_for(cluster, "lost", f"{FIRST_ACL} -cluster|slots")) as redis,
        pytest.raises(UserError, match="CLUSTER SLOTS"),
    ):
        redis.command_all([("HLEN", f"adbandit:{n}") for n in range(9)])


def test_one_silent_primary_makes_redis_unsafe_but_leaves_the_others_in_use(cluster):
    key = next(key for key in "abcdefgh" if cluster.owner(key) is cluster.nodes[1])
    with connected(f"{cluster.url}?socket_timeout=1.5") as redis:
        require_safe_redis(redis)
        with frozen(cluster.nodes[1]), pytest.raises(UnavailableError):
            require_safe_redis(redis)
        eventually(lambda: redis.shard_outage, equals=None)
        with frozen(cluster.nodes[0]):
            assert redis.command("INCR", key) == 1


def test_a_cluster_is_found_again_when_every_address_is_new(tmp_path):
    keys = [str(n) for n in range(9)]
    with (
        small_cluster(tmp_path) as cluster,
        closing(Relay(cluster.nodes[0].port)) as name,
        connected(name.url) as redis,
    ):
        redis.command_all([("INCR", key) for key in keys])
        cluster.restart_at_new_addresses()
        name.target_port = cluster.nodes[0].port
        assert redis.command_all([("INCR", key) for key in keys]) == [2] * 9


@pytest.mark.extra
@pytest.mark.parametrize(
    ("nodes_name", "is_trusted"), [("localhost", True), ("127.0.0.1", True), ("other.test", False)]
)
def test_a_nodes_certificate_may_name_the_node_or_the_service(tmp_path, nodes_name, is_trusted):
    """As on Azure Managed Redis, the URL has a host name and CLUSTER SLOTS has addresses."""
    authority, nodes = trustme.CA(), []
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    for number, name in enumerate(["localhost", nodes_name]):
        pem = tmp_path / f"{number}.pem"
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(pem)
        options = ["--tls-port", free_port(), "--cluster-port", free_port()]
        options += ["--cluster-enabled", "yes", "--tls-auth-clients", "no"]
        options += ["--tls-cert-file", pem, "--tls-key-file", pem]
        folder = tmp_path / f"node-{number}"
        nodes.append(LocalRedis(folder, free_port(), map(str, options), program("redis-8")))
    endpoint, node = nodes
    with running(nodes, keep_data=False):
        send(node, "CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        send(endpoint, "CLUSTER", "MEET", "127.0.0.1", node.port, node.options[3])
        eventually(lambda: all(b"state:ok" in send(n, "CLUSTER", "INFO") for n in nodes))
        with connected(f"rediss://localhost:{endpoint.options[1]}?ssl_ca_certs={ca}") as redis:
            if is_trusted:
                assert redis.command("INCR", "key") == 1
            else:
                with pytest.raises(UnavailableError, match="certificate is not valid"):
                    redis.command("INCR", "key")
