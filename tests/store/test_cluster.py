"""A real Redis Cluster whose slots and nodes move."""

import threading
from contextlib import closing

import pytest

from schemas.errors import UnavailableError, UserError
from tests.support.redis_servers import (
    FIRST_ACL,
    Relay,
    connected,
    frozen,
    send,
    small_cluster,
)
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
