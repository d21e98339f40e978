"""What version 0.2.0 has stored, written by that very commit, under today's code."""

from itertools import count

import pytest

from schemas.errors import UnavailableError
from tests.support.releases import environment_of
from tests.support.world import said
from worker.store.keys import workers_key
from worker.store.migrations import migrate, pending_migration

ORDER = {"type": "conversion", "event_id": "order", "value": 2}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return environment_of("be5245f", tmp_path_factory.mktemp("released"))


@pytest.fixture
def old_worker(world, released):
    terms = "--arm", "A", "--arm", "é", "--goal", "revenue", "--context", "device"
    for name in ("spring", "{idle}"):
        world.run("campaign", "create", name, *terms, env=released)
    worker = world.start_worker(env=released)
    world.first = world.decide(*range(100), context={"device": "phone"})
    world.click(*range(0, 100, 4), "nobody")
    world.click(0, **ORDER)
    world.settle()
    return worker


def totals(world):
    return [world.total(measure) for measure in ("shown", "clicks", "revenue")]


def dumped(world):
    return {key: world.store.command("DUMP", key) for key in world.redis_keys()}


def restore(world, saved):
    for key, value in saved.items():
        world.store.command("RESTORE", key, 0, value)


def test_a_new_worker_takes_over_and_the_old_version_can_write_nothing(world, old_worker, released):
    assert "0.2.0" in world.run("check").stdout
    assert "still running" in world.run("stats", status=1).stderr

    worker = world.start_worker()
    said(worker, "Migrated 2 campaigns")
    world.impress(*range(100, 200))
    assert old_worker.process.wait(60) == 1
    again = world.decide(*range(100))
    assert [d["arm"] for d in again] == [d["arm"] for d in world.first]
    world.click(0, 1)
    world.click(1, **ORDER)
    world.settle()
    assert totals(world) == [200, 26, 4_000_000]
    world.run("audit", "spring")

    world.create("autumn")
    worker.stop()
    before = dumped(world)
    # An old process still writes its own beat, which only old processes read.
    before.pop(workers_key(world.store.namespace, "v2"), None)
    for command in (
        ["worker"],
        ["rebuild", "--all"],
        ["rebuild", "autumn"],
        ["campaign", "create", "new", "--arm", "A"],
        ["campaign", "set", "spring", "--policy", "uniform"],
        ["campaign", "delete", "autumn", "--yes"],
    ):
        world.run(*command, env=released, status=1)
    after = dumped(world)
    assert {key: after[key] for key in before} == before
    assert [key for key in after.keys() - before.keys() if "{" in key] == []
    assert world.campaigns().published(world.layout().campaigns) == world.definitions.all()


def test_an_interrupted_migration_is_finished_with_no_history_in_kafka(
    world, old_worker, monkeypatch
):
    old_worker.stop()
    for topic in (world.topics.decisions, world.topics.feedback):
        world.expire(topic)
    saved, call = dumped(world), world.store.call
    expected = {key.replace("}:v2:", "}:v3:"): v for key, v in saved.items() if "{" in key}

    for cut_at in count():
        world.redis.delete(*world.redis_keys())
        restore(world, saved)
        calls = count()

        def until_the_cut(*arguments, calls=calls, cut_at=cut_at):
            if next(calls) == cut_at:
                raise UnavailableError("cut off")
            return call(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(world.store, "call", until_the_cut)
            try:
                migrate(world.store)
                break
            except UnavailableError:
                assert pending_migration(world.store)
        migrate(world.store)
        assert {key for key in world.redis_keys() if ":v3:" in key} >= {
            key for key in expected if ":v3:" in key
        }
        assert world.definitions.all().keys() == {"spring", "{idle}"}
        assert totals(world) == [100, 25, 2_000_000] and world.outcomes()["credited"] == 25
    assert cut_at > 6 and not pending_migration(world.store)

    # In a Cluster, one campaign's shard alone can go back to before its migration.
    world.redis.delete(*(key for key in world.redis_keys() if "spring" in key))
    restore(world, {key: value for key, value in saved.items() if "spring" in key})
    world.start_worker()
    world.click(0, 1)
    world.settle()
    assert totals(world) == [100, 26, 2_000_000]
