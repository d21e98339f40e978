"""A worker and the commands, on real Kafka and Redis, while the registry fails."""

import json
from contextlib import closing

import pytest

from tests.support.http import get
from tests.support.ports import free_port
from tests.support.registries import FakeRegistry, frame, record_schema
from tests.support.waiting import eventually
from tests.support.world import said

OLD = record_schema("Event", impression_id="string", campaign="string")
NEW = record_schema("Event", impression_id="string", campaign="string", more=["null", "int"])


def events(encode, *ids):
    return [encode(impression_id=id_, campaign="spring") for id_ in ids]


def answered(world):
    return sorted(decision["impression_id"] for decision in world.read(world.topics.decisions))


def test_only_the_partitions_that_need_a_new_schema_wait(make_world, client):
    with closing(FakeRegistry(login="kim:hunter2")) as registry:
        url, port = registry.url.replace("//", "//kim:hunter2@"), free_port()
        world = make_world(schema_registry_url=url, kafka_client=client, log_level="debug")
        world.create(max_age="10m")
        old, new = registry.avro(OLD), registry.avro(NEW)
        impressions, feedback = world.topics.impressions, world.topics.feedback
        worker = world.start_worker("--http-port", port)
        world.send(impressions, *events(old, "a"))
        world.send(feedback, *events(old, "nobody"))
        world.settle()

        registry.failure = "hang"
        world.send(
            impressions, *events(old, "b"), *events(new, "c"), *events(old, "d"), partition=0
        )
        world.send(feedback, *events(new, "a"), partition=0)
        eventually(lambda: len(registry.requests) > 2)
        world.send(impressions, *events(old, "e"), partition=1)
        eventually(lambda: world.total("shown"), equals=3)
        world.send(feedback, *events(old, "b"), partition=1)
        eventually(lambda: world.total("clicks"), equals=1)
        registry.failure = 503, b""
        said(worker, "Waiting: the schema registry at")
        eventually(lambda: "answers with 503" in get(port, "/readyz")[1])
        assert answered(world) == ["a", "b", "e"]

        # A worker that stops while it waits must have committed nothing that it has not read.
        if client == "confluent-kafka":
            worker.stop()
            assert worker.process.returncode == 0
            said(world.start_worker("--http-port", port), "Waiting: the schema registry at")
        registry.failure = None
        world.settle()
        eventually(lambda: get(port, "/readyz")[0], equals=200)
    assert (world.total("shown"), world.total("clicks")) == (5, 2)
    assert (answered(world), world.read(world.topics.dead_letters)) == (list("abcde"), [])
    assert not any("hunter2" in child.log.read_text() for child in world.children)


def test_a_forbidden_schema_keeps_no_other_out(make_world, registry):
    world = make_world(schema_registry_url=registry.url)
    world.create(max_age="10m")
    forbidden, allowed = registry.avro(OLD), registry.avro(NEW)
    registry.forbidden = {1}
    world.send(world.topics.impressions, *events(forbidden, "a", "b"), partition=0)
    world.send(world.topics.impressions, *events(allowed, "c"), partition=1)
    said(world.start_worker(), "403: allow this user")
    eventually(lambda: world.total("shown"), equals=1)
    registry.forbidden = set()
    eventually(lambda: world.total("shown"), equals=3)


def test_unknown_ids_are_dead_letters_and_count_once_registered(make_world, registry):
    world = make_world(schema_registry_url=registry.url)
    world.create()
    with closing(FakeRegistry()) as elsewhere:
        [click] = events(elsewhere.avro(OLD, id_=7), "a")
    world.start_worker()
    world.decide("a")
    junk = [frame(id_) + b"junk" for id_ in range(10_000, 10_400)]
    world.send(world.topics.feedback, *junk, *[frame(500)] * 100, click)
    world.settle()
    [letters] = world.json("dead-letters", "list")["reasons"]
    assert (letters["reason"], letters["count"]) == ("unknown_schema", 501)
    assert len(registry.requests) < 100

    registry.avro(OLD, id_=7)
    world.run("audit", "spring")
    registry.failure = 503, b""
    assert "is not working" in world.run("dead-letters", "retry", status=1).stderr
    registry.failure = None
    # The worker remembers for a few seconds that the id was missing.
    probe = click.replace(b"\x02a", b"\x02z")
    eventually(lambda: world.send(world.topics.feedback, probe) or "unmatched" in world.outcomes())
    assert world.json("dead-letters", "retry")["still_bad"] == 500
    world.settle()
    assert world.total("clicks") == 1
    world.run("audit", "spring")


@pytest.mark.long
def test_a_replay_never_drops_clicks_for_lack_of_their_schema(make_world, registry):
    world = make_world(schema_registry_url=registry.url)
    world.create()
    [click] = events(registry.avro(OLD), "a")
    world.start_worker()
    world.decide("a")
    world.send(world.topics.feedback, click)
    world.settle()

    registry.failure = 503, b""
    assert "is not working" in world.run("audit", "spring", status=2).stderr
    assert "is not working" in world.run("rebuild", "spring", status=1).stderr
    findings = world.json("check", status=1)["findings"]
    assert [f["subject"] for f in findings if f["status"] == "problem"] == ["Schema registry"]
    assert "dead letters" not in json.dumps(findings)

    registry.failure = None
    registry.delete(click)
    for env in ({}, {"ADBANDIT_SCHEMA_REGISTRY_URL": ""}):
        assert "cannot be decoded" in world.run("audit", "spring", status=2, env=env).stderr
        refused = world.run("export", "spring", world.folder / "x.csv", status=1, env=env)
        assert "cannot be decoded" in refused.stderr
        assert "--accept-loss" in world.run("rebuild", "spring", status=1, env=env).stderr
    assert world.total("clicks") == 1
    assert "incomplete" in world.run("rebuild", "spring", "--accept-loss").stdout
    assert world.total("clicks") == 0
