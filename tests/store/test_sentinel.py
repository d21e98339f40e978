"""Finding the primary through real sentinels. tests/faults has a failover under traffic."""

import time
from contextlib import ExitStack

import pytest

from adbandit.services.local import running
from schemas.errors import UnavailableError, UserError
from tests.support.redis_servers import (
    SERVICE,
    LocalSentinel,
    connected,
    frozen,
    plain_redis,
    send,
    sentinel_url,
)
from worker.store import sentinels as sentinels_module
from worker.store.health import require_safe_redis


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def primary(stack, tmp_path):
    return stack.enter_context(plain_redis(tmp_path / "primary"))


@pytest.fixture
def watch(stack, tmp_path_factory):
    def start(server, *lines):
        sentinel = LocalSentinel(tmp_path_factory.mktemp("sentinel"), server.port, lines)
        stack.enter_context(running([sentinel], keep_data=False))
        return sentinel

    return start


def complaint(url, **settings):
    with connected(url, **settings) as redis, pytest.raises(UserError) as raised:
        require_safe_redis(redis)
    assert "hunter" not in str(raised.value)
    return str(raised.value)


def test_the_sentinels_and_the_primary_each_have_their_own_password(primary, watch):
    send(primary, "ACL", "SETUSER", "me", "on", ">hunter/1", "~*", "+@all")
    url = sentinel_url([watch(primary, "requirepass hunter2")]) + "/3"
    url = url.replace("//", "//me:hunter%2F1@")
    with connected(url, redis_sentinel_password="hunter2") as redis:
        redis.command("SET", "a", 1)
    with connected(f"{url}?sentinel_password=hunter2") as redis:
        assert redis.command("INCR", "a") == 2
    assert send(primary, "GET", "a", db=3) == b"2"
    assert "ADBANDIT_REDIS_SENTINEL_PASSWORD" in complaint(url)
    assert "ADBANDIT_REDIS_SENTINEL_PASSWORD" in complaint(url, redis_sentinel_password="hunter3")


def test_a_url_of_the_wrong_kind_is_explained(primary, watch):
    sentinel = watch(primary)
    right = sentinel_url([sentinel])
    assert right in complaint(sentinel.url)
    assert right in complaint(f"{sentinel.url}/1")
    assert right in complaint(sentinel.url, redis_password="hunter2")
    assert "not a sentinel" in complaint(sentinel_url([primary]))
    assert "'other'" in complaint(right.replace(SERVICE, "other"))


def test_half_of_the_sentinels_must_answer(primary, watch):
    sentinels = [watch(primary) for _ in range(3)]
    url = f"{sentinel_url(sentinels)}?socket_timeout=1.5"
    with frozen(sentinels[0]), connected(url) as redis:
        require_safe_redis(redis)
        with frozen(sentinels[1]), pytest.raises(UnavailableError, match="half of its sentinels"):
            time.sleep(1.1)
            redis.command("INCR", "a")


def test_a_sentinel_that_is_behind_is_not_followed_back(
    primary, watch, stack, tmp_path, monkeypatch
):
    deposed = stack.enter_context(plain_redis(tmp_path / "deposed"))
    send(deposed, "SET", "who", "deposed")
    send(primary, "SET", "who", "primary")
    behind, ahead = watch(deposed), watch(primary, f"sentinel config-epoch {SERVICE} 1")
    with connected(sentinel_url([behind, ahead])) as redis:
        with frozen(behind):
            assert redis.command("GET", "who") == b"primary"
        ahead.stop(0)
        redis.close()
        assert redis.command("GET", "who") == b"primary"
        monkeypatch.setattr(sentinels_module, "_EPOCH_LASTS_SECONDS", 0)
        redis.close()
        assert redis.command("GET", "who") == b"deposed", "as after sentinels are set up anew"
