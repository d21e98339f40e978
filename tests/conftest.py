import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import servers
from tests.support.servers import kafka_server, redis_server
from tests.support.world import World

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

KAFKA_ADDRESS = pytest.StashKey[str]()
# Each JVM of the tests lives too briefly to gain from verifying its classes or optimising them.
QUICK_JAVA = (
    "-XX:TieredStopAtLevel=1 -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)


def pytest_configure():
    # The tests start many processes, and each would compile the project again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # The command sets this before it imports NumPy, which for a fork would be too late.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("JAVA_TOOL_OPTIONS", QUICK_JAVA)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """In a parallel run, the first process starts one Kafka for all the others."""
    config = node.config
    if KAFKA_ADDRESS not in config.stash:
        stack = ExitStack()
        config.add_cleanup(stack.close)
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="adbandit-tests-"))
        config.stash[KAFKA_ADDRESS] = stack.enter_context(kafka_server(Path(folder)))
    node.workerinput["kafka_address"] = config.stash[KAFKA_ADDRESS]


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("long"))


def pytest_itemcollected(item):
    # The first needs Chromium. The second needs a Redis with TLS, which not every build has.
    if {"browser", "secured"} & set(item.fixturenames):
        item.add_marker("extra")


def pytest_runtest_setup(item):
    servers.may_use_extras = bool(item.get_closest_marker("extra"))


@pytest.fixture(autouse=True, scope="session")
def no_outside_settings():
    for name in [name for name in os.environ if name.upper().startswith(("ADBANDIT_", "AWS_"))]:
        del os.environ[name]


@pytest.fixture(scope="session")
def kafka_address(request, tmp_path_factory):
    if hasattr(request.config, "workerinput"):
        yield request.config.workerinput["kafka_address"]
        return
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
        worlds.append(World(tmp_path, forks=True, **given))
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


@pytest.fixture
def made_up_aws(monkeypatch):
    """Variables with which AWS's signer looks no further for credentials, and calls no address."""
    variables = {
        "AWS_ACCESS_KEY_ID": "MADEUP",
        "AWS_SECRET_ACCESS_KEY": "m4de-up",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return variables
