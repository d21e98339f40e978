"""Two deployments that share a Kafka and a namespace, and each have a Redis of their own."""

from contextlib import nullcontext

import pytest
from kafka import KafkaConsumer

from adbandit.services.local import LocalRedis, running
from schemas.errors import UnavailableError, UserError
from tests.support.ports import free_port
from tests.support.releases import environment_of
from tests.support.waiting import eventually
from tests.support.world import said
from worker.control import strangers
from worker.store.presence import Presence, redis_now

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
def test_a_stranger_cannot_rebuild_its_way_in_even_with_a_group_of_its_own(world, staging):
    world.create()
    world.start_worker()
    eventually(lambda: len(world.kafka.members()), equals=1)
    own_group = {"ADBANDIT_GROUP_ID": f"{world.settings.namespace}.staging"}
    assert ADVICE in staging.run("rebuild", "--all", env=own_group, status=1).stderr
    assert staging.definitions.names() == []


def test_a_stranger_from_0_2_0_stays_out_while_the_owner_restarts(world, staging, tmp_path):
    released = environment_of("be5245f", tmp_path)
    for each, name in ((world, "spring"), (staging, "trial")):
        each.run("campaign", "create", name, "--arm", "A", env=released)
    owner = world.start_worker()
    world.decide("first")
    stranger = staging.start_worker()
    assert stranger.process.wait(60) == 1 and ADVICE in stranger.log.read_text()
    owner.stop()
    for command in (["worker"], ["rebuild", "--all"], ["campaign", "delete", "spring", "--yes"]):
        assert "belong to another Redis" in staging.run(*command, status=1).stderr
    assert "belong to another Redis" in staging.run("check", status=1).stdout

    staging.run("bind")
    assert "belong to another Redis" in world.run("worker", status=1).stderr
    world.run("bind")
    world.start_worker()
    assert world.decide("second")[0]["arm"] and world.total("shown") == 2


@pytest.mark.parametrize(("silent_seconds", "may_join"), [(30, True), (90, False)])
def test_a_worker_does_not_wait_for_one_of_its_own_that_is_stuck_or_has_died(
    world, monkeypatch, silent_seconds, may_join
):
    world.create()
    owner, last_beat = (
        world.campaigns().on_topic.owner(),
        redis_now(world.store) - 1000 * silent_seconds,
    )
    world.store.command("HSET", f"{world.settings.namespace}:v3:workers", "adbandit-1", last_beat)
    monkeypatch.setattr(world.kafka, "members", lambda: ["adbandit-1"])
    with nullcontext() if may_join else pytest.raises(UnavailableError, match=ADVICE):
        strangers.require_right_to_join(world.store, world.kafka, owner)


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
