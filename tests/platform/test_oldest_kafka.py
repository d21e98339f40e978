from contextlib import closing

import pytest

from tests.support.servers import old_kafka
from tests.support.world import World

OLDEST = "2.8.2"


@pytest.mark.extra
@pytest.mark.long
def test_the_whole_loop_on_the_oldest_kafka(redis_url, tmp_path):
    with (
        old_kafka(tmp_path, OLDEST) as address,
        closing(
            World(tmp_path, forks=True, kafka_bootstrap_servers=address, redis_url=redis_url)
        ) as world,
    ):
        world.run("check")
        world.run("campaign", "create", "spring", "--arm", "A", "--arm", "B")
        assert len(world.kafka.cluster_id()) == 22
        for client in ("kafka-python", "confluent-kafka"):
            worker = world.start_worker(env={"ADBANDIT_KAFKA_CLIENT": client})
            decisions = world.decide(f"{client}-1", f"{client}-2")
            assert {decision["arm"] for decision in decisions} <= {"A", "B"}
            world.click(f"{client}-1")
            world.settle()
            assert len(world.kafka.members()) == 1
            for command in (["check"], ["stats"], ["rebuild", "spring"], ["audit", "spring"]):
                world.run(*command, env={"ADBANDIT_KAFKA_CLIENT": client})
            worker.stop()
            assert worker.process.returncode == 0
        assert (world.total("shown"), world.total("clicks")) == (4, 2)
