from contextlib import closing

import pytest

from adbandit.services.local import running
from tests.support.secured import Secured
from tests.support.world import World


@pytest.fixture(scope="session")
def secured(tmp_path_factory):
    """Its tests share the xdist group `security`, so that only one process starts it."""
    secured = Secured(tmp_path_factory.mktemp("secured"))
    addresses = {"kafka_bootstrap_servers": secured.kafka.address, "redis_url": secured.redis.url}
    with (
        running([secured.kafka, secured.redis], keep_data=False),
        closing(World(secured.folder, forks=True, namespace="adbandit", **addresses)) as world,
    ):
        secured.grant_documented_permissions()
        world.layout()
        secured.world = world
        yield secured
