import os

import pytest
from hypothesis import settings

from tests.support.servers import kafka_server, redis_server
from tests.support.world import World

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_itemcollected(item):
    # The first needs Chromium. The second needs a Redis with TLS, which not every build has.
    if {"browser", "secured"} & set(item.fixturenames):
        item.add_marker("extra")


@pytest.fixture(autouse=True, scope="session")
def no_outside_settings():
    for name in [name for name in os.environ if name.upper().startswith("ADBANDIT_")]:
        del os.environ[name]
    # The tests start hundreds of processes, and each would compile the project again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(scope="session")
def kafka_address(tmp_path_factory):
    with kafka_server(tmp_path_factory.mktemp("kafka")) as address:
        yield address


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    with redis_server(tmp_path_factory.mktemp("redis")) as url:
        yield url


@pytest.fixture
def make_world(kafka_address, redis_url, tmp_path):
    worlds = []

    def make(**overrides):
        given = {"kafka_bootstrap_servers": kafka_address, "redis_url": redis_url} | overrides
        worlds.append(World(tmp_path, **given))
        return worlds[-1]

    yield make
    for world in worlds:
        world.close()


@pytest.fixture
def world(make_world):
    return make_world()


@pytest.fixture(params=["kafka-python", "confluent-kafka"])
def client(request):
    return request.param
