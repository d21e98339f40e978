"""Two deployments that share a Kafka and a namespace, and each have a Redis of their own."""

import pytest
from kafka import KafkaConsumer

from adbandit.services.local import LocalRedis, running
from schemas.errors import UserError
from tests.support.ports import free_port
from tests.support.waiting import eventually
from tests.support.world import said
from worker.control import strangers
from worker.store.presence import Presence

ADVICE = "its own ADBANDIT_NAMESPACE"


@pytest.fixture
def staging(world, make_world, tmp_path):
    with running([redis := LocalRedis(tmp_path / "staging", free_port())], keep_data=False):
        yield make_world(namespace=world.settings.namespace, redis_url=redis.url)


def copy_redis(source, target):
    """As a restored backup would, from before the source's workers were started."""
    for key in source.redis_keys():
        target.store.command("RESTORE", key, 0, source.store.command("DUMP", key))


def assert_untouched(production):
    decisions = production.decide(*range(30))
    production.click(*range(30))
    production.settle()
    assert all(decision["arm"] for decision in decisions)
    assert (production.total("shown"), production.total("clicks")) == (30, 30)
    assert len(production.kafka.members()) == 1
    assert [*production.campaigns().published()] == ["spring"]


def test_a_stranger_can_create_no_campaign_even_while_no_worker_runs(world, staging):
    world.create()
    for name in ("trial", "spring"):
        assert ADVICE in staging.run("campaign", "create", name, "--arm", "A", status=1).stderr
    assert ADVICE in staging.run("check", status=1).stdout
    said(staging.start_worker(), ADVICE)
    world.start_worker()
    assert_untouched(world)


def test_a_stranger_with_a_copy_of_the_campaigns_does_not_join(world, staging):
    world.create()
    copy_redis(world, staging)
    world.start_worker()
    eventually(lambda: len(world.kafka.members()), equals=1)
    said(staging.start_worker(), "does not join the group")
    assert_untouched(world)
    assert ADVICE in staging.run("check", status=1).stdout
    assert ADVICE in staging.run("stats").stdout.replace("\n", " ").replace("  ", " ")
    assert world.json("stats")["problems"] == []


def test_a_stranger_changes_nothing_while_the_workers_run(world, staging, monkeypatch):
    monkeypatch.setattr(strangers, "_EVICTION_SECONDS", 0.5)
    world.start_worker()
    eventually(lambda: len(world.kafka.members()), equals=1)
    with pytest.raises(UserError, match=ADVICE):
        staging.create("first of all")
    world.create()
    with pytest.raises(UserError, match=ADVICE):
        staging.campaigns().delete("spring")
    copy_redis(world, staging)
    Presence(staging.store).leave(*world.kafka.members())
    with pytest.raises(UserError, match=ADVICE):
        staging.campaigns().change("spring", lambda _: {"paused": ["A", "B"]})
    assert_untouched(world)


@pytest.mark.long
def test_a_stranger_cannot_rebuild_its_way_in(world, staging):
    world.create()
    world.start_worker()
    eventually(lambda: len(world.kafka.members()), equals=1)
    assert ADVICE in staging.run("rebuild", "--all", status=1).stderr
    assert staging.definitions.names() == []


def test_stats_and_check_name_a_stranger_that_is_in_the_group(world):
    world.create()
    world.start_worker()
    eventually(lambda: len(world.kafka.members()), equals=1)
    options = {"group_id": world.settings.group, "client_id": "other", "enable_auto_commit": False}
    consumer = world.kafka_client(KafkaConsumer, **options)
    consumer.subscribe([world.topics.impressions])
    eventually(lambda: consumer.poll(1000) or len(world.kafka.members()), equals=2)
    [problem] = world.json("stats")["problems"]
    assert "another Redis: other" in problem["what"] and ADVICE in problem["advice"]
    assert "member other has not reported" in world.run("check", status=1).stdout
    consumer.close()
