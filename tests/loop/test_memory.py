"""A worker stays under 500 MB. benchmarks/limits.py runs the same cases at a larger size."""

import pytest

from tests.support import memory_cases as cases
from tests.support.memory import Capped
from tests.support.releases import environment_of

pytestmark = pytest.mark.long


def starting(world):
    return lambda: Capped(world, "worker")


def test_with_a_campaign_at_every_limit(world):
    cases.every_limit(world, starting(world), impressions=800)
    assert world.state().tally.pairs["revenue"].any()
    assert world.total("shown") == 20 * len(world.records(world.topics.impressions))
    world.run("audit", "spring")


def test_with_a_compressed_backlog_of_large_records(make_world, client):
    world = make_world(kafka_client=client)
    cases.compressed_backlog(world, starting(world), records=2400)
    outcomes = world.outcomes()
    assert world.total("shown") == 2400
    # The feedback is as old as the impressions, so most of it is read before its decision is made.
    assert outcomes.get("credited", 0) + outcomes["unmatched"] == 2400 + cases.LATE_CLICKS


def test_with_tables_of_millions_of_rows(make_world):
    world = make_world(kafka_client="confluent-kafka")
    cases.after_years(world, starting(world), periods=8)
    world.definitions.remove_namespace()


def test_from_the_state_in_which_the_release_ran_out_of_memory(make_world, tmp_path):
    world = make_world(kafka_client="confluent-kafka")
    released = environment_of(cases.RELEASE, tmp_path)
    cases.left_by_the_release(world, starting(world), 1000, released, dies_at_mb=800)
    world.run("audit", "spring")
