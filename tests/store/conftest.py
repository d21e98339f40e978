import shutil
from contextlib import closing
from pathlib import Path

import pytest

from adbandit.services.local import LocalRedis, running
from adbandit.services.process import search_path
from schemas.settings import Settings
from tests.store.clock import Clock
from tests.support.ports import free_port
from tests.support.servers import program
from worker.store.connection import Connection


def is_the_demos_redis(name):
    paths = [shutil.which(each, path=search_path()) for each in (name, "redis-server")]
    return all(paths) and Path(paths[0]).samefile(paths[1])


# Where `make` installed the demo's Redis, that is one of these versions, and is not tested twice.
OTHER_VERSIONS = [
    pytest.param(name, marks=pytest.mark.extra)
    for name in ("redis-7.0", "redis-8", "valkey-9")
    if not is_the_demos_redis(name)
]


@pytest.fixture(scope="session", params=["redis-server", *OTHER_VERSIONS])
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    # A backlog that fills up would be taken for the memory of decisions.
    options = ["--appendonly", "no", "--repl-backlog-size", "16kb"]
    server = LocalRedis(folder, free_port(), options, program(request.param))
    with running([server], keep_data=False):
        yield server


@pytest.fixture
def connection(server):
    with closing(Connection(Settings(redis_url=server.url))) as connection:
        yield connection


@pytest.fixture
def clock(connection, monkeypatch):
    return Clock(connection, monkeypatch)
