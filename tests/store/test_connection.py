"""A Connection's promises on one server: it never hangs, and threads may share it."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from schemas.errors import UnavailableError, UserError
from tests.support.redis_servers import (
    Relay,
    as_if_sharded,
    connected,
    direct,
    frozen,
    plain_redis,
    refusal,
    send,
    with_info,
)
from tests.support.waiting import eventually
from worker.store.connection import Call
from worker.store.health import require_safe_redis


@pytest.fixture
def own(tmp_path):
    with plain_redis(tmp_path) as server:
        yield server


def seconds_to_fail(action):
    began = time.monotonic()
    with pytest.raises(UnavailableError):
        action()
    return time.monotonic() - began


def test_no_call_waits_long_for_a_silent_redis(own):
    with connected(own.url) as used, connected(own.url) as new, ThreadPoolExecutor(4) as threads:
        require_safe_redis(used)
        actions = [
            lambda: used.command("GET", "a"),
            lambda: require_safe_redis(used),
            lambda: new.command("GET", "a"),
            lambda: new.is_sharded,
        ]
        with frozen(own):
            assert max(threads.map(seconds_to_fail, actions)) < 6
        assert used.command("INCR", "a") == 1


def test_a_name_lookup_that_hangs_is_not_waited_for(own, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: time.sleep(5) or [])
    with connected(f"{own.url}?socket_timeout=0.5") as redis:
        assert seconds_to_fail(lambda: redis.command("GET", "a")) < 3


def test_the_callers_own_work_does_not_use_up_the_time(own):
    with connected(f"{own.url}?socket_timeout=1") as redis:
        with redis.calling([Call("register", ["names"], ["a"])]) as replies:
            time.sleep(1.2)
        assert replies == [1]


def test_threads_get_their_own_replies_while_another_closes(own):
    with connected(own.url) as redis, ThreadPoolExecutor(3) as threads:
        counting = [
            threads.submit(lambda n=n: [redis.command("INCRBY", f"k{n}", n) for _ in range(300)])
            for n in (1, 2, 3)
        ]
        while not all(each.done() for each in counting):
            redis.close()
            time.sleep(0.005)
        for n, each in enumerate(counting, start=1):
            assert each.result() == list(range(n, 301 * n, n))


def test_closing_lets_a_call_finish_and_then_leaves_no_socket(own):
    with connected(own.url) as redis:
        redis.load_scripts(["register"])
        with redis.calling([Call("register", ["names"], ["a"])]) as replies:
            redis.close()
        assert replies == [1]
        eventually(lambda: send(own, "INFO")["connected_clients"], 10, equals=1)


def test_a_socket_that_the_server_closed_while_idle_costs_nothing(own):
    with connected(own.url) as redis:
        redis.command("INCR", "a")
        direct(own).client_kill_filter(_type="normal")
        assert redis.command("INCR", "a") == 2


def test_a_replica_is_not_safe_even_without_info(own):
    send(own, "REPLICAOF", "127.0.0.1", own.port)
    send(own, "ACL", "SETUSER", "default", "-info")
    with connected(own.url) as redis:
        assert redis.server_info() == [{}]
        with pytest.raises(UnavailableError, match="read-only"):
            require_safe_redis(redis)


@pytest.mark.parametrize(
    ("rewrite", "complaint"),
    [
        (with_info("# Server", "uptime_in_days:3"), None),
        (with_info("redis_version:df-v1", "maxmemory_policy:noeviction"), None),
        (lambda words: refusal("ERR unknown command") if words[0] == b"INFO" else words, None),
        (with_info("redis_version:6.2.1"), "too old"),
        (with_info("maxmemory_policy:eviction"), "cache_mode"),
    ],
    ids=["no known field", "odd version", "no such command", "old", "Dragonfly's cache mode"],
)
def test_info_is_believed_as_far_as_it_goes(own, rewrite, complaint):
    with closing(Relay(own.port, rewrite)) as relay, connected(relay.url) as redis:
        if complaint:
            with pytest.raises(UserError, match=complaint):
                require_safe_redis(redis)
        else:
            require_safe_redis(redis)


def test_shards_behind_one_endpoint_are_found(own):
    with closing(Relay(own.port, as_if_sharded)) as relay, connected(relay.url) as redis:
        assert redis.is_sharded
        assert redis.command("INCR", "a") == 1
    with connected(own.url) as redis:
        assert not redis.is_sharded


def test_a_service_that_is_sharded_later_is_asked_again(own):
    rewrites = [lambda words: words, as_if_sharded]
    with closing(Relay(own.port, lambda w: rewrites[0](w))) as relay, connected(relay.url) as redis:
        assert not redis.is_sharded
        rewrites.reverse()
        with pytest.raises(UnavailableError):
            redis.call("probe", ["a", "b"])
        assert redis.is_sharded


def test_a_server_that_repeats_the_password_is_not_quoted(tmp_path):
    with (
        plain_redis(tmp_path, "--rename-command", "AUTH", "") as server,
        connected(server.url, redis_password="hunter2") as redis,
        pytest.raises(UserError, match="unknown command") as raised,
    ):
        require_safe_redis(redis)
    assert "hunter2" not in str(raised.value)
